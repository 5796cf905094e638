#include "collectors/recording/writer/shared_buffers.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "collectors/posix/clock.h"
#include "collectors/recording/format/format.h"

namespace layerprof::recording {

ProcessIdentity ProcessIdentity::current() {
  struct stat status {};
  return {getpid(), stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0};
}

SharedBuffers* SharedBuffers::map(int descriptor) {
  struct stat status {};
  const int seals = fcntl(descriptor, F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(descriptor, &status) != 0 ||
      status.st_size != sizeof(SharedBuffers))
    return nullptr;
  void* memory = mmap(nullptr, sizeof(SharedBuffers), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, sizeof(SharedBuffers), MADV_DONTDUMP);
  return static_cast<SharedBuffers*>(memory);
}

void SharedBuffers::Unmap::operator()(SharedBuffers* buffers) const { munmap(buffers, sizeof(SharedBuffers)); }

// The lowest free chunk is taken, so that the same few pages are used again and again.
std::optional<std::size_t> SharedBuffers::claim_chunk() {
  constexpr std::int64_t max_wait_ns = 1'000'000'000;
  constexpr timespec pause{0, 1'000'000};
  for (const auto start_ns = now_ns(); !is_closed; nanosleep(&pause, nullptr)) {
    for (std::size_t index = 0; index < chunk_count; ++index) {
      auto state = states[index].load(std::memory_order_relaxed);
      if (state == Chunk::State::free && states[index].compare_exchange_strong(state, Chunk::State::claimed))
        return index;
    }
    if (loss_errno != 0 || now_ns() - start_ns > max_wait_ns) {
      report_loss(no_buffer_errno);
      break;
    }
  }
  return std::nullopt;
}

void SharedBuffers::unmap_free_chunks() {
  if (!is_closed || !schedule.is_stopped()) return;
  auto first = chunk_count;
  // Claiming a chunk keeps every thread from getting it.
  for (auto state = Chunk::State::free;
       first > 0 && states[first - 1].compare_exchange_strong(state, Chunk::State::claimed);)
    --first;
  const auto page_bytes = static_cast<std::uintptr_t>(getpagesize());
  char* begin = data.front().data() + first * chunk_bytes;
  begin += -reinterpret_cast<std::uintptr_t>(begin) % page_bytes;
  if (char* end = data.back().data() + chunk_bytes; begin < end) munmap(begin, end - begin);
}

void SharedBuffers::report_loss(int error) {
  int none = 0;
  loss_errno.compare_exchange_strong(none, error);
}

}  // namespace layerprof::recording
