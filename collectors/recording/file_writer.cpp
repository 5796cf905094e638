#include "file_writer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include <cerrno>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "schedule.h"

namespace layerprof::recording {
namespace {

// Small at first, because some servers start a thread for each request.
constexpr std::size_t first_window_bytes = std::size_t{16} << 10U;
constexpr std::size_t largest_window_bytes = std::size_t{1} << 20U;

void* map_shared(int file, std::size_t offset, std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, static_cast<off_t>(offset));
  return memory == MAP_FAILED ? nullptr : memory;
}

}  // namespace

bool within_file_size_limit(std::size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

std::optional<Destination> Destination::from_environment() {
  const char* folder = std::getenv(folder_variable);
  const char* run = std::getenv(run_variable);
  if (!folder || !run) return std::nullopt;
  return Destination{folder, std::strtoull(run, nullptr, 10)};
}

FileWriter::FileWriter(Destination destination, int pid, int tid)
    : destination_(std::move(destination)), launcher_path_(path_for(0, 0, 0)), pid_(pid), tid_(tid) {}

int FileWriter::create(std::size_t room) noexcept {
  int file = -1;
  try {
    // exec keeps the ids of a process, and the system reuses those of threads.
    for (int attempt = 0; file < 0; ++attempt) {
      path_ = path_for(pid_, tid_, attempt);
      file = open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      if (file < 0 && errno != EEXIST) return errno;
    }
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  }
  int error = map_window(file, room);
  if (error == 0) {
    header_ = static_cast<FileHeader*>(map_shared(file, 0, sizeof(FileHeader)));
    error = header_ ? 0 : errno;
  }
  close(file);
  if (error != 0) unlink(path_.c_str());
  if (error == 0) *header_ = FileHeader{.run = destination_.run, .pid = pid_, .tid = tid_};
  return error;
}

FileWriter::~FileWriter() {
  const bool owns_file = header_ != nullptr;
  constexpr std::size_t block_bytes = 4096;
  const auto unused_bytes =
      (window_offset_ + window_bytes_ - std::min(length_, window_offset_ + window_bytes_)) / block_bytes * block_bytes;
  if (owns_file) Schedule::current().spend(-static_cast<std::int64_t>(unused_bytes));
  abandon();
  if (owns_file) std::ignore = truncate(path_.c_str(), static_cast<off_t>(length_));
}

std::string FileWriter::path_for(int pid, int tid, int attempt) const {
  return destination_.folder + '/' + std::to_string(destination_.run) + '-' + std::to_string(pid) + '-' +
         std::to_string(tid) + (attempt == 0 ? "" : '-' + std::to_string(attempt)) + std::string(file_extension);
}

void FileWriter::append(std::string_view record) noexcept {
  char* length = reserve(max_varint_bytes + record.size() + 1);
  if (!length) return;
  char* start = put_varint(length, record.size());
  commit(start, std::copy(record.begin(), record.end(), start));
}

char* FileWriter::append_zeros(std::size_t bytes) noexcept {
  char* zeros = reserve(bytes);
  if (zeros) header_->length = length_ += bytes;
  return zeros;
}

bool FileWriter::grow(std::size_t room) noexcept {
  const int saved_errno = errno;
  const int file = header_ ? open(path_.c_str(), O_RDWR | O_CLOEXEC) : -1;
  const int error = !header_ ? create(room) : file < 0 ? errno : map_window(file, room);
  if (file >= 0) close(file);
  if (error != 0) stop(error);
  errno = saved_errno;
  return error == 0;
}

int FileWriter::map_window(int file, std::size_t room) noexcept {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t offset = length_ / page * page;
  Schedule& schedule = Schedule::current();
  const auto budget = static_cast<std::size_t>(schedule.terms().budget_bytes);
  const auto largest_bytes =
      std::clamp(budget == 0 ? largest_window_bytes : budget / 256, first_window_bytes, largest_window_bytes);
  const std::size_t bytes =
      std::max(std::clamp(2 * window_bytes_, first_window_bytes, largest_bytes), length_ - offset + room);
  // A new file is always allowed, so that skipped steps can be counted.
  if (!schedule.spend(static_cast<std::int64_t>(offset + bytes - window_offset_ - window_bytes_)) && header_)
    return over_budget_errno;
  if (!within_file_size_limit(offset + bytes)) return EFBIG;
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(file, static_cast<off_t>(offset), static_cast<off_t>(bytes));
  if (error != 0) return error;
  void* window = map_shared(file, offset, bytes);
  if (!window) return errno;
  if (window_) munmap(window_, window_bytes_);
  window_ = static_cast<char*>(window);
  window_offset_ = offset;
  window_bytes_ = bytes;
  return 0;
}

void FileWriter::stop(int error) noexcept {
  if (error_ != 0) return;
  error_ = error;
  if (header_) {
    header_->stop_errno = error;
    return;
  }
  // With no file of its own to say so in, a thread uses the launcher's header, which needs no more space.
  if (!within_file_size_limit(sizeof(FileHeader))) return;
  const int file = open(launcher_path_.c_str(), O_WRONLY | O_CLOEXEC);
  if (file < 0) return;
  std::ignore = pwrite(file, &error, sizeof(FileHeader::stop_errno), offsetof(FileHeader, stop_errno));
  close(file);
}

void FileWriter::abandon() noexcept {
  if (window_) munmap(window_, window_bytes_);
  if (header_) munmap(header_, sizeof(FileHeader));
  window_ = nullptr;
  header_ = nullptr;
  if (error_ == 0) error_ = EBADF;
}

}  // namespace layerprof::recording
