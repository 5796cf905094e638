// Appends records to one file of a recording through a shared mapping.
//
// - A record is in the file once append() returns, whatever then kills the process: the length is committed last.
// - Disk space is reserved before it is mapped, so a full disk is an error here and not a SIGBUS in the program.
// - After an error the writer stays stopped, and the cause is left in the recording.
// - No descriptor stays open, since programs close those that they do not know.
// - It takes no lock: one thread owns it.
#pragma once

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "encoder.h"

namespace layerprof::recording {

struct Destination {
  std::string folder;
  std::uint64_t run = 0;

  // What the launcher gave this process; nothing in one that it did not start.
  static std::optional<Destination> from_environment();
};

// Passing that limit raises SIGXFSZ, which would end the program.
bool within_file_size_limit(std::size_t bytes);

// Stands for the Schedule's budget among the causes of a stop.
inline constexpr int over_budget_errno = ENOBUFS;

class FileWriter {
 public:
  // The file is made for the first record. The launcher's is the one with pid 0 and tid 0.
  FileWriter(Destination destination, int pid, int tid);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  void append(std::string_view record) noexcept;
  // The same, for a record of a few numbers, which are written in place.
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
    commit(length + 1, out);
  }
  // In place of all records: memory of the file that stays mapped. Null after an error.
  char* append_zeros(std::size_t bytes) noexcept;

  void stop(int error) noexcept;

  // Lets go of the file without touching it, as a forked child must.
  void abandon() noexcept;

  int error() const { return error_; }
  const std::string& path() const { return path_; }

 private:
  char* reserve(std::size_t room) noexcept {
    if (error_ != 0 || (length_ + room > window_offset_ + window_bytes_ && !grow(room))) [[unlikely]] {
      return nullptr;
    }
    return window_ + (length_ - window_offset_);
  }

  void commit(const char* record, char* end) noexcept {
    const auto length = length_ = window_offset_ + static_cast<std::size_t>(end + 1 - window_);
    const std::atomic_ref committed(header_->length);
    *end = check_.add({record, static_cast<std::size_t>(end - record)});
    committed.store(length, std::memory_order_release);
  }

  std::string path_for(int pid, int tid, int attempt) const;
  int create(std::size_t room) noexcept;
  int map_window(int file, std::size_t room) noexcept;
  bool grow(std::size_t room) noexcept;

  Destination destination_;
  std::string launcher_path_;
  int pid_;
  int tid_;
  std::string path_;
  FileHeader* header_ = nullptr;
  char* window_ = nullptr;
  std::size_t window_offset_ = 0;
  std::size_t window_bytes_ = 0;
  std::size_t length_ = sizeof(FileHeader);
  RunningCheck check_;
  int error_ = 0;
};

}  // namespace layerprof::recording
