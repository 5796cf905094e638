// Appends records to one file of a recording. One thread at a time may use a FileWriter, and it takes no lock.
//
// If the Destination has SharedBuffers, the records go into a chunk of them and the BufferServer writes the file. A
// record is then safe as soon as it has been appended, whatever kills the process. Otherwise the FileWriter owns a
// buffer and writes the file itself. After an error the writer stays stopped, and the cause is stored in the recording.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collectors/recording/format/encoder.h"
#include "collectors/recording/writer/disk_file.h"
#include "collectors/recording/writer/shared_buffers.h"

namespace layerprof::recording {

class FileWriter {
 public:
  // The file is created when the first record is appended. The launcher's file has pid 0 and tid 0.
  // `window` is Chunk::window.
  FileWriter(Destination destination, int pid, int tid, std::uint32_t window = 0);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  void append(std::string_view record) noexcept;
  // Appends a record of a few numbers. These records are frequent, so this function does not try to flush.
  template <typename... Numbers>
  void append_numbers(RecordType type, Numbers... numbers) noexcept {
    constexpr std::size_t max_bytes = 1 + sizeof...(numbers) * max_varint_bytes;
    static_assert(max_bytes < 0x80, "its length takes one byte");
    char* length = reserve(max_bytes + 2);
    if (!length) return;
    char* out = length + 1;
    *out++ = static_cast<char>(type);
    ((out = put_varint(out, numbers)), ...);
    *length = static_cast<char>(out - length - 1);
    *out = check_.add({length + 1, static_cast<std::size_t>(out - length - 1)});
    length_ += static_cast<std::size_t>(out + 1 - length);
    committed_->store(length_, std::memory_order_release);
  }
  // Returns zeroed memory for a file of skip counts, which has no records and fits in one chunk. The result is null
  // after an error.
  char* append_zeros(std::size_t bytes) noexcept;

  // Writes the buffered records to the disk. This function and the next do nothing where there are SharedBuffers.
  void flush() noexcept;
  // Flushes unless flushing has recently taken over 1% of the time, as it soon does on a network file system.
  void flush_if_cheap() noexcept {
    if (disk_) flush_within_allowance();
  }
  bool is_shared() const { return chunk_.has_value(); }

  // Assigns the following records to another thread of the same process.
  void change_thread(int tid) noexcept;

  // Keeps the file after its window has been released.
  void retain() noexcept;

  // Stops for good, and stores `error` in the recording as the cause.
  void stop(int error) noexcept;

  // Stops without touching the file or the chunk. A forked child calls this on the writer that it inherits.
  void abandon() noexcept;

  int error() const { return error_; }
  std::uint64_t run() const { return destination_.run; }
  int tid() const { return new_tid_.value_or(tid_); }  // the thread that the next record belongs to
  // The path is empty unless this object has written the file itself.
  std::string path() const { return disk_ ? disk_->path() : ""; }

 private:
  // Returns where the next `room` bytes go, or null if the writer has stopped.
  char* reserve(std::size_t room) noexcept {
    if (length_ + room > limit_ && !make_room(room)) [[unlikely]] {
      return nullptr;
    }
    return buffer_ + (length_ - buffer_begin_);
  }

  bool make_room(std::size_t room) noexcept;
  void put(std::string_view bytes) noexcept;
  void begin_chunk() noexcept;
  void end_chunk(Chunk::State state) noexcept;
  void begin_own_buffer() noexcept;
  void flush_within_allowance() noexcept;

  // Positions count from the start of the file.
  char* buffer_ = nullptr;
  std::size_t buffer_begin_ = sizeof(FileHeader);
  std::size_t length_ = sizeof(FileHeader);
  std::size_t room_end_ = 0;  // how far make_room() has allowed records to go
  std::size_t limit_ = 0;     // room_end_, or 0 to send the next record through make_room()
  std::atomic<std::uint64_t>* committed_ = &own_committed_;
  RunningCheck check_;
  int error_ = 0;

  Destination destination_;
  int pid_;
  int tid_;
  std::optional<int> new_tid_;      // set by change_thread() until the thread's first record
  std::size_t charged_length_ = 0;  // the bytes that have been charged to the size budget

  // These members are used with SharedBuffers.
  std::optional<std::size_t> chunk_;
  std::uint64_t file_number_ = 0;
  std::uint32_t window_;
  int first_tid_ = 0;  // the thread in the file's name and header
  ProcessIdentity identity_;

  // These members are used without SharedBuffers.
  std::optional<DiskFile> disk_;
  std::vector<char> own_buffer_;
  std::atomic<std::uint64_t> own_committed_ = sizeof(FileHeader);
  std::int64_t next_flush_ns_ = 0;
};

}  // namespace layerprof::recording
