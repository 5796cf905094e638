#include "collectors/recording/writer/file_writer.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "collectors/posix/clock.h"

namespace layerprof::recording {
namespace {

constexpr std::size_t room_bytes = SharedBuffers::chunk_bytes;
// The buffer stays under 128 kB, because freeing a larger block would change malloc's thresholds for the program.
constexpr std::size_t own_buffer_bytes = 7 * room_bytes;

// Restores errno at the end of a scope, because the profiled program must not see it change.
class SavedErrno {
 public:
  ~SavedErrno() { errno = value_; }

 private:
  int value_ = errno;
};

}  // namespace

FileWriter::FileWriter(Destination destination, int pid, int tid, std::uint32_t window)
    : destination_(std::move(destination)), pid_(pid), tid_(tid), window_(window) {}

FileWriter::~FileWriter() {
  flush();
  end_chunk(Chunk::State::last);
}

void FileWriter::append(std::string_view record) noexcept {
  std::array<char, max_varint_bytes> length{};
  put({length.data(), put_varint(length.data(), record.size())});
  put(record);
  const char check = check_.add(record);
  put({&check, 1});
  if (error_ != 0) return;
  committed_->store(length_, std::memory_order_release);
  flush_if_cheap();
}

// Copies in parts, because a long record may span several chunks.
void FileWriter::put(std::string_view bytes) noexcept {
  while (!bytes.empty()) {
    char* out = reserve(1);
    if (!out) return;
    const std::size_t copied = bytes.copy(out, limit_ - length_);
    bytes.remove_prefix(copied);
    length_ += copied;
  }
}

char* FileWriter::append_zeros(std::size_t bytes) noexcept {
  char* zeros = reserve(bytes);
  if (!zeros) return nullptr;
  std::memset(zeros, 0, bytes);
  length_ += bytes;
  committed_->store(length_, std::memory_order_release);
  return zeros;
}

// The thread's id is written only before its first record, so a thread whose steps are all skipped takes no space.
void FileWriter::change_thread(int tid) noexcept {
  if (buffer_) {
    new_tid_ = tid;
  } else {
    tid_ = tid;
  }
  limit_ = 0;
}

[[gnu::noinline]] bool FileWriter::make_room(std::size_t room) noexcept {
  if (error_ != 0) return false;
  if (const auto tid = std::exchange(new_tid_, std::nullopt)) {
    tid_ = *tid;
    limit_ = room_end_;
    append_numbers(RecordType::thread, *tid);
    return reserve(room) != nullptr;
  }
  const SavedErrno saved;
  // A process may outlive the run. A thread that starts to record after that has no server, and writes its own file.
  if (!buffer_ && destination_.buffers && destination_.buffers->is_closed &&
      !destination_.buffers->schedule.is_stopped())
    destination_.buffers = nullptr;
  // Even a short file takes a disk block, so it is charged that much. The first block is allowed even over the budget,
  // so that skipped steps can still be counted.
  constexpr std::size_t block_bytes = 4096;
  const std::size_t due = std::max({length_, block_bytes, charged_length_});
  const bool is_within_budget = Schedule::current().spend(static_cast<std::int64_t>(due - charged_length_));
  charged_length_ = due;
  if (!is_within_budget && buffer_) {
    stop(over_budget_errno);
  } else if (destination_.buffers) {
    begin_chunk();
  } else {
    begin_own_buffer();
  }
  if (error_ != 0) return false;
  limit_ = room_end_ = length_ + room_bytes;
  return true;
}

void FileWriter::begin_chunk() noexcept {
  SharedBuffers& buffers = *destination_.buffers;
  const auto committed = committed_->load(std::memory_order_relaxed);
  const auto index = buffers.claim_chunk();
  end_chunk(index ? Chunk::State::full : Chunk::State::last);
  if (!index) return abandon();  // claim_chunk() has reported the cause, unless the run has simply ended.
  if (file_number_ == 0) {
    first_tid_ = tid_;
    file_number_ = ++buffers.files;
    identity_ = ProcessIdentity::current();
  }
  Chunk& chunk = buffers.chunks[*index];
  chunk.file = file_number_;
  chunk.pid = pid_;
  chunk.tid = first_tid_;
  chunk.window = window_;
  chunk.writer = identity_;
  chunk.begin = length_;
  chunk.committed.store(committed, std::memory_order_relaxed);
  buffers.states[*index].store(Chunk::State::open, std::memory_order_release);
  chunk_ = index;
  buffer_ = buffers.data[*index].data();
  buffer_begin_ = length_;
  committed_ = &chunk.committed;
}

void FileWriter::end_chunk(Chunk::State state) noexcept {
  if (!chunk_) return;
  destination_.buffers->chunks[*chunk_].end = length_;
  destination_.buffers->states[*chunk_].store(state, std::memory_order_release);
  chunk_.reset();
}

void FileWriter::begin_own_buffer() noexcept {
  if (length_ - buffer_begin_ + room_bytes > own_buffer_bytes) flush();
  if (disk_) return;
  try {
    own_buffer_.resize(own_buffer_bytes);
    disk_.emplace(destination_, pid_, tid_);
    buffer_ = own_buffer_.data();
  } catch (const std::bad_alloc&) {
    stop(ENOMEM);
  }
}

// Each flush delays the next by 100 times its own duration. Idle time builds up an allowance of at most 5 s, so that a
// burst of steps after a pause is still flushed step by step.
void FileWriter::flush_within_allowance() noexcept {
  constexpr std::int64_t time_per_flush_time = 100;
  constexpr std::int64_t max_allowance_ns = 5'000'000'000;
  const auto start_ns = now_ns();
  if (start_ns < next_flush_ns_) return;
  flush();
  next_flush_ns_ = std::max(next_flush_ns_, start_ns - max_allowance_ns) + time_per_flush_time * (now_ns() - start_ns);
}

void FileWriter::flush() noexcept {
  if (error_ != 0 || !disk_ || length_ == buffer_begin_) return;
  const SavedErrno saved;
  if (const int error = disk_->write(buffer_begin_, {buffer_, length_ - buffer_begin_}, own_committed_)) {
    abandon();
    error_ = error;
    return save_loss_cause(destination_, error);
  }
  // Skip counts are updated in place, so they stay in the buffer.
  if (tid_ != skip_counts_tid) buffer_begin_ = length_;
}

void FileWriter::retain() noexcept {
  if (std::exchange(window_, 0) != 0 && chunk_) destination_.buffers->chunks[*chunk_].window = 0;
}

void FileWriter::stop(int error) noexcept {
  flush();
  if (error_ != 0) return;
  const SavedErrno saved;
  end_chunk(Chunk::State::last);
  abandon();
  error_ = error;
  if (destination_.buffers) return destination_.buffers->report_loss(error);
  save_loss_cause(destination_, error);
}

void FileWriter::abandon() noexcept {
  chunk_.reset();
  limit_ = 0;
  if (error_ == 0) error_ = EBADF;
}

}  // namespace layerprof::recording
