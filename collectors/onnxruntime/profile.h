// The file that ONNX Runtime's profiler writes.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "import/input.h"
#include "layerprof/event.h"

namespace layerprof::onnx {

// What stays the same from one run to the next.
struct Kernel {
  std::string name;  // its node's; for a node with none, its type and index
  std::string type;

  std::vector<Tensor> inputs;  // without those that are left out, and the weights that were packed
  std::vector<Tensor> outputs;
};

// Times are from the start of the profile, and whole microseconds.
struct KernelRun {
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::shared_ptr<const Kernel> kernel;
  bool has_body = false;
  std::vector<GpuWork> work;  // from a build that profiles its GPU too
};

struct ModelRun {
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::vector<KernelRun> kernels;  // as they start; an If or Loop before those of its body
};

struct RuntimeProfile {
  std::optional<std::int64_t> load_ns;
  std::optional<std::int64_t> optimise_ns;
  int threads = 0;
  std::map<std::int64_t, std::map<std::int64_t, ModelRun>> runs;  // by thread and start
  std::int64_t events = 0;
  bool is_parallel = false;            // nodes ran on other threads than their run's
  std::int64_t nodes_without_run = 0;  // after the last run that ended
  std::vector<Note> damage;
};

inline constexpr std::string_view parallel_warning =
    "Nodes ran side by side, so each is cut short where the next begins, and some may be missing. Profile with "
    "ORT_SEQUENTIAL.";

// Whether it ran in the layout that rounds channels up.
inline bool is_blocked(const Kernel& kernel) { return kernel.name.find("_nchwc") != std::string::npos; }

// Throws Error as read_events does.
RuntimeProfile read_profile(importing::Input& input);

}  // namespace layerprof::onnx
