// Creates the SharedBuffers of a run, hands them to the program's processes, and saves the records in them to the
// recording's files. It also serves the requests for windows, and removes a paused run's files after each window.
//
// The server runs beside the program with the launcher's permissions, and trusts nothing in the buffers. It owns the
// shared memory and the socket, and one thread at a time may use it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "collectors/posix/descriptor.h"
#include "collectors/recording/offline/window_requests.h"
#include "collectors/recording/writer/disk_file.h"
#include "collectors/recording/writer/shared_buffers.h"

namespace layerprof::recording {

class BufferServer {
 public:
  // Returns null if the system refuses the memory or the socket. Each process then writes its own files.
  static std::unique_ptr<BufferServer> create(const Destination& destination);

  // After forking a process to run serve(), the parent must close its copies of the sockets. Otherwise late requests
  // would wait for an answer instead of being refused.
  void close_sockets() {
    listener_.reset();
    windows_.close_socket();
  }

  SharedBuffers& buffers() const { return buffers_; }
  // Returns the secret that a process must pass to request_buffers().
  std::string secret() const;

  // Answers requests and saves records until `run_ended` can be read, and then saves the rest. This changes
  // the working directory, so call it in a process of its own.
  void serve(int run_ended);
  // Saves all records that have been committed, and frees the chunks that their writers have left.
  void save();

 private:
  // A snapshot of a Chunk. Each field is read once, and the positions are clamped to the chunk's size.
  struct Piece {
    std::uint64_t file = 0;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    std::uint64_t committed = 0;
    std::size_t index = 0;
    Chunk::State state = Chunk::State::open;
  };

  struct SavedFile {
    DiskFile disk;
    std::uint64_t end = sizeof(FileHeader);
    std::uint64_t committed = sizeof(FileHeader);
    std::string counts;  // the latest contents of a file of skip counts
    bool has_failed = false;
    bool is_removed = false;
  };

  BufferServer(Destination destination, Descriptor memory, Descriptor listener, SharedBuffers& buffers);

  bool has_ended(const ProcessIdentity& writer) const;
  Piece read_piece(std::size_t index, Chunk::State state, bool checks_writer) const;
  void set_window_of_file(std::uint64_t number, const SavedFile& file, std::uint32_t window);
  void save_file(std::span<const Piece> pieces);
  void write(SavedFile& file, std::uint64_t offset, std::string_view bytes);
  void answer_requests();
  void remove_released_files();
  void free_memory();

  Destination destination_;
  Descriptor folder_;
  Descriptor memory_;
  std::optional<Descriptor> listener_;
  std::unique_ptr<SharedBuffers, SharedBuffers::Unmap> mapping_;
  SharedBuffers& buffers_;
  std::string password_;
  ProcessIdentity identity_ = ProcessIdentity::current();
  std::map<std::uint64_t, SavedFile> files_;  // by Chunk::file
  WindowServer windows_;
  // These files have a Chunk::window. The key is Chunk::file, and the value is that window and the file's path.
  std::map<std::uint64_t, std::pair<std::uint32_t, std::string>> temporary_files_;
  std::int64_t saves_ = 0;
  bool has_saved_loss_ = false;
};

}  // namespace layerprof::recording
