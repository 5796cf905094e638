#include "collectors/recording/offline/buffer_server.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <random>
#include <tuple>
#include <vector>

#include "collectors/recording/writer/buffer_requests.h"

namespace layerprof::recording {
namespace {

// Each save takes some tens of microseconds of CPU time. The period is also how much of a run is lost if the program
// and all of layerprof's processes are killed together.
constexpr int save_period_ms = 50;
// An idle run records only the start-up of its engines.
constexpr int idle_save_period_ms = 500;

// Under strict overcommit accounting, the kernel may refuse a page of shared memory when it is first touched, which
// raises SIGBUS. The memory must then be allocated in advance.
bool accounts_memory_strictly() {
  constexpr int never_overcommit = 2;
  int mode = 0;
  std::ifstream("/proc/sys/vm/overcommit_memory") >> mode;
  return mode == never_overcommit;
}

bool size_and_seal(int memory) {
  constexpr off_t bytes = sizeof(SharedBuffers);
  return within_file_size_limit(bytes) && ftruncate(memory, bytes) == 0 &&
         (!accounts_memory_strictly() || posix_fallocate(memory, 0, bytes) == 0) &&
         fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
}

std::string random_text() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

}  // namespace

std::unique_ptr<BufferServer> BufferServer::create(const Destination& destination) {
  Descriptor memory(memfd_create("layerprof", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  Descriptor listener(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const sockaddr_un address = buffer_server_address(destination.run);
  if (!size_and_seal(memory.get()) ||
      bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return nullptr;
  SharedBuffers* buffers = SharedBuffers::map(memory.get());
  if (!buffers) return nullptr;
  std::construct_at(&buffers->schedule, destination.terms);
  return std::unique_ptr<BufferServer>(new BufferServer(destination, std::move(memory), std::move(listener), *buffers));
}

BufferServer::BufferServer(Destination destination, Descriptor memory, Descriptor listener, SharedBuffers& buffers)
    : destination_(std::move(destination)),
      folder_(open(destination_.folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)),
      memory_(std::move(memory)),
      listener_(std::move(listener)),
      mapping_(&buffers),
      buffers_(buffers),
      password_(random_text()),
      windows_(destination_.run, buffers.schedule) {
  random_text().copy(buffers_.signature.data(), buffers_.signature.size());
}

std::string BufferServer::secret() const {
  return password_ + std::string(buffers_.signature.data(), buffers_.signature.size());
}

void BufferServer::serve(int run_ended) {
  // With relative paths, the records follow a folder that is moved, and never go into another folder that takes its
  // name.
  if (fchdir(folder_.get()) == 0) destination_.folder = ".";
  for (bool has_run_ended = false; !has_run_ended;) {
    std::vector<pollfd> readable{{run_ended, POLLIN}, {listener_->get(), POLLIN}};
    windows_.add_descriptors(readable);
    poll(readable.data(), readable.size(), buffers_.schedule.is_idle() ? idle_save_period_ms : save_period_ms);
    has_run_ended = readable[0].revents != 0;
    if (readable[1].revents != 0) answer_requests();
    windows_.serve();
    save();
    remove_released_files();
  }
  buffers_.is_closed = true;
  // From here on requests are refused, so that no process waits for an answer that will never come.
  shutdown(listener_->get(), SHUT_RD);
  answer_requests();
  if (buffers_.schedule.is_stopped()) free_memory();
}

// A process that goes on after its recording keeps the buffers mapped, because a thread may still be about to write.
void BufferServer::free_memory() {
  if (!accounts_memory_strictly()) madvise(buffers_.data.data(), sizeof buffers_.data, MADV_REMOVE);
}

void BufferServer::remove_released_files() {
  const auto oldest_needed = windows_.oldest_needed_window();
  std::erase_if(temporary_files_, [&](const auto& entry) {
    const auto& [window, path] = entry.second;
    if (window >= oldest_needed) return false;
    unlink(path.c_str());
    if (const auto open = files_.find(entry.first); open != files_.end()) open->second.is_removed = true;
    return true;
  });
}

void BufferServer::answer_requests() {
  // The limit keeps a flood of requests from holding up the saving of records.
  constexpr int max_requests = 1024;
  std::array<char, 64> text{};
  for (int count = 0; count < max_requests; ++count) {
    sockaddr_un client{};
    socklen_t client_bytes = sizeof client;
    const ssize_t size =
        recvfrom(listener_->get(), text.data(), text.size(), 0, reinterpret_cast<sockaddr*>(&client), &client_bytes);
    if (size <= 0) return;
    const std::string_view request(text.data(), size);
    if (request == save_request) save();
    BufferAnswer answer;
    answer.message.msg_name = &client;
    answer.message.msg_namelen = client_bytes;
    if (request == password_ && !buffers_.is_closed) {
      const int descriptor = memory_.get();
      cmsghdr* header = CMSG_FIRSTHDR(&answer.message);
      header->cmsg_len = CMSG_LEN(sizeof descriptor);
      header->cmsg_level = SOL_SOCKET;
      header->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
    } else {
      answer.message.msg_controllen = 0;
    }
    sendmsg(listener_->get(), &answer.message, MSG_NOSIGNAL);
  }
}

bool BufferServer::has_ended(const ProcessIdentity& writer) const {
  return writer.pid > 0 && writer.pid_namespace != 0 && writer.pid_namespace == identity_.pid_namespace &&
         kill(writer.pid, 0) != 0 && errno == ESRCH;
}

BufferServer::Piece BufferServer::read_piece(std::size_t index, Chunk::State state, bool checks_writer) const {
  const Chunk& chunk = buffers_.chunks[index];
  // The writer is checked first, so that what it wrote just before its end is still seen.
  const bool is_abandoned = state == Chunk::State::open && checks_writer && has_ended(chunk.writer);
  if (is_abandoned && buffers_.states[index] != state) return read_piece(index, buffers_.states[index], false);
  const std::uint64_t begin = std::min<std::uint64_t>(chunk.begin, INT64_MAX);
  const std::uint64_t committed = chunk.committed.load(std::memory_order_acquire);
  const std::uint64_t end = state == Chunk::State::open ? committed : chunk.end;
  return {.file = chunk.file,
          .begin = begin,
          .end = std::clamp<std::uint64_t>(end, begin, begin + SharedBuffers::chunk_bytes),
          .committed = committed,
          .index = index,
          .state = is_abandoned ? Chunk::State::last : state};
}

void BufferServer::save() {
  // A process that ends does not close its chunks. Finding such chunks takes a system call for each open chunk, so it
  // is done rarely.
  constexpr std::int64_t saves_between_checks = 10;
  ++saves_;
  const bool checks_writers = saves_ % saves_between_checks == 0;
  std::vector<Piece> pieces;
  for (std::size_t index = 0; index < SharedBuffers::chunk_count; ++index) {
    const auto state = buffers_.states[index].load(std::memory_order_acquire);
    if (state >= Chunk::State::open) pieces.push_back(read_piece(index, state, checks_writers));
  }
  std::ranges::sort(pieces, {}, [](const Piece& piece) { return std::tuple(piece.file, piece.begin, piece.end); });
  for (auto first = pieces.begin(); first != pieces.end();) {
    const auto last = std::find_if(first, pieces.end(), [&](const Piece& piece) { return piece.file != first->file; });
    save_file({first, last});
    first = last;
  }
  if (const int error = buffers_.loss_errno; error != 0 && !std::exchange(has_saved_loss_, true))
    save_loss_cause(destination_, error);
}

// `window` is a Chunk::window, or UINT32_MAX if none was read.
void BufferServer::set_window_of_file(std::uint64_t number, const SavedFile& file, std::uint32_t window) {
  if (window == 0) {
    temporary_files_.erase(number);
  } else if (window != UINT32_MAX && !file.is_removed && !file.disk.path().empty()) {
    temporary_files_.try_emplace(number, window, file.disk.path());
  }
}

// `pieces` all belong to one file, and are sorted by position.
void BufferServer::save_file(std::span<const Piece> pieces) {
  const int pid = buffers_.chunks[pieces.front().index].pid;
  const int tid = buffers_.chunks[pieces.front().index].tid;
  auto entry = files_.find(pieces.front().file);
  if (entry == files_.end()) entry = files_.emplace(pieces.front().file, SavedFile{{destination_, pid, tid}}).first;
  SavedFile& file = entry->second;
  // Skip counts are updated in place, so their one chunk is read from its start each time.
  if (tid == skip_counts_tid) file.end = sizeof(FileHeader);

  const std::uint64_t offset = file.end;
  std::string bytes;
  bool is_finished = false;
  std::uint32_t window = UINT32_MAX;
  for (const Piece& piece : pieces) {
    // A gap means that the writer moved on while the chunks were being read. The next save sees the missing records.
    if (piece.begin > file.end) break;
    window = std::min(window, buffers_.chunks[piece.index].window.load());
    if (piece.end > file.end) {
      bytes.append(buffers_.data[piece.index].data() + (file.end - piece.begin), piece.end - file.end);
      file.end = piece.end;
    }
    if (piece.committed <= file.end) file.committed = std::max(file.committed, piece.committed);
    if (piece.state == Chunk::State::open) break;
    is_finished = piece.state == Chunk::State::last;
    buffers_.states[piece.index].store(Chunk::State::free, std::memory_order_release);
  }
  if (!bytes.empty() && bytes != file.counts) write(file, offset, bytes);
  set_window_of_file(entry->first, file, window);
  if (tid == skip_counts_tid) file.counts = std::move(bytes);
  if (is_finished) files_.erase(entry);
}

void BufferServer::write(SavedFile& file, std::uint64_t offset, std::string_view bytes) {
  const int error = file.has_failed || file.is_removed ? 0 : file.disk.write(offset, bytes, file.committed);
  if (error == 0) return;
  file.has_failed = true;
  buffers_.report_loss(error);
  // These two errors affect only this file. Any other error, such as a full disk, stops all recording.
  if (error != truncated_errno && error != EFBIG) buffers_.is_closed = true;
}

}  // namespace layerprof::recording
