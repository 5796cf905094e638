// The shared memory through which the program's threads hand their records to the launcher's BufferServer. Any thread
// may claim a chunk, and then owns it until it marks the chunk `full` or `last`. Only the server frees a chunk.
//
// - No file on a disk is mapped, and the memory is sealed against shrinking, so touching it cannot raise SIGBUS.
// - A thread claims a chunk without a lock or a system call, so it needs no permission to write in the output folder.
// - The memory outlives the program, so a record that was committed is saved whatever then kills the program.
// - Every process of the run can write here. Neither side uses a value from this memory as an address or an index.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "collectors/recording/writer/schedule.h"

namespace layerprof::recording {

// Identifies a process, even if a process in another container has the same id.
struct ProcessIdentity {
  std::int32_t pid = 0;
  std::uint64_t pid_namespace = 0;  // 0 if it is unknown

  static ProcessIdentity current();
};

// Describes a buffer that holds a piece of one file. Positions count from the start of that file.
struct alignas(64) Chunk {
  enum class State : std::uint8_t {
    free,
    claimed,  // A writer is filling in the fields.
    open,     // The writer adds records, and changes only `committed`.
    full,     // The writer has set `end`, and goes on in another chunk.
    last,     // The writer has set `end`, and the file is finished.
  };

  std::uint64_t file = 0;  // a number that no other file of the run has
  std::int32_t pid = 0;    // This id and the next go into the file's name and header.
  std::int32_t tid = 0;
  // If this is not 0, the file is removed once this Schedule::temporary_window() has been released.
  std::atomic<std::uint32_t> window = 0;
  ProcessIdentity writer;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::atomic<std::uint64_t> committed = 0;  // the end of the last whole record, which may lie before `begin`
};

// All zeros is a valid state for every member except the schedule, so pages take memory only once they are used.
struct SharedBuffers {
  // Each recording thread holds one chunk. The other chunks can hold 0.2 s of records at the highest rate that a thread
  // can reach.
  static constexpr std::size_t chunk_count = 4096;
  static constexpr std::size_t chunk_bytes = std::size_t{16} << 10U;

  // Returns null unless `descriptor` is sealed memory of the right size. The mapping outlives the descriptor.
  static SharedBuffers* map(int descriptor);
  // Only the launcher unmaps the buffers, since a program's threads may record until the process is gone.
  struct Unmap {
    void operator()(SharedBuffers* buffers) const;
  };

  // Returns the index of a chunk that is now `claimed`. If no chunk is free, this waits up to a second for the server,
  // and then reports the loss and returns nothing. After a loss, no thread waits again.
  std::optional<std::size_t> claim_chunk();
  // Unmaps all but the first few chunks of a run that has ended, in a process that goes on. Idle threads may still hold
  // those.
  void unmap_free_chunks();
  // Keeps the first cause for which records were lost.
  void report_loss(int error);

  Schedule schedule;
  std::atomic<std::uint64_t> files;  // the last number that was given out for Chunk::file
  std::atomic<int> loss_errno;
  std::atomic<bool> is_closed;     // The disk accepts no more, or the run has ended.
  std::array<char, 32> signature;  // See buffer_requests.h.
  std::array<std::atomic<Chunk::State>, chunk_count> states;
  std::array<Chunk, chunk_count> chunks;
  alignas(4096) std::array<std::array<char, chunk_bytes>, chunk_count> data;
};

}  // namespace layerprof::recording
