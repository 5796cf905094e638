#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "collectors/recording/event_json.h"
#include "collectors/recording/file_writer.h"
#include "collectors/recording/reader.h"

namespace layerprof {

// An empty folder to record in.
class Scratch {
 public:
  Scratch() : path_((std::filesystem::temp_directory_path() / "layerprof-test-XXXXXX").string()) {
    if (!mkdtemp(path_.data())) std::abort();
  }
  ~Scratch() { std::filesystem::remove_all(path_); }

  recording::Destination destination() const { return {path_, 1}; }
  std::filesystem::path path() const { return path_; }
  std::filesystem::path only_file() const { return *std::filesystem::directory_iterator(path_); }

  template <typename Wanted>
  std::vector<Wanted> events() const {
    std::vector<Wanted> found;
    recording::open_recording(path_)([&](const Event& event) {
      if (const auto* wanted = std::get_if<Wanted>(&event)) found.push_back(*wanted);
    });
    return found;
  }

 private:
  std::string path_;
};

inline std::string read_file(const std::filesystem::path& file) {
  std::ifstream in(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(in), {}};
}

}  // namespace layerprof
