#include "collectors/injected/torch/compiled.h"

#include <map>
#include <memory>

#include "collectors/injected/python/gpu.h"
#include "collectors/injected/python/guarded.h"
#include "collectors/injected/python/layers.h"
#include "collectors/injected/python/module_site.h"
#include "collectors/injected/python/pausing.h"
#include "collectors/injected/torch/operators.h"
#include "collectors/posix/clock.h"
#include "collectors/recording/writer/thread_recorder.h"

namespace layerprof::python {
namespace {

using recording::Encoder;
using recording::ThreadRecorder;

// A Part is a layer that exists only in the compiled graph: its module is not called.
struct Part {
  std::string path;  // The path starts at the graph's root.
  std::string type;
  bool resumed = false;  // The site continues an earlier call of this layer.
};

struct CallSite {
  std::size_t kept = 0;          // The number of already open parts that also contain this site.
  std::vector<Part> opened;      // The parts that this site opens, outermost first.
  DType dtype = DType::unknown;  // The data type of the kernel's arithmetic.
  // The kernel's encoded span. It is empty for an external call, which the probe records as an operator.
  std::string kernel;
};

struct Graph {
  Part root;  // The module at which the paths start.
  std::vector<CallSite> sites;
  // The encoded spans of each site's parts. They depend on the layer that runs the graph, and repeated blocks share a
  // graph, so `named` has an entry for each such layer.
  struct Named {
    recording::CachedSpan root;  // This is empty if the graph's root is that layer itself.
    std::vector<std::vector<recording::CachedSpan>> sites;
  };
  std::map<std::string, Named, std::less<>> named;
};

// Holds the state of one call of a graph. The addresses of its char members serve as the tokens of its spans.
struct GraphRun {
  Ref graph_owner;
  const Graph* graph = nullptr;
  Graph::Named* named = nullptr;
  std::size_t depth = 0;
  std::array<char, 64> parts{};
  char root = 0;
  char kernel = 0;
};

template <typename Held>
Held* capsule_value(PyObject* capsule) {
  return capsule == Py_None ? nullptr : static_cast<Held*>(PyCapsule_GetPointer(capsule, nullptr));
}

template <typename Held>
PyObject* make_capsule(std::unique_ptr<Held> held) {
  return PyCapsule_New(held.release(), nullptr, [](PyObject* capsule) { delete capsule_value<Held>(capsule); });
}

Part part_in(const Ref& tuple) {
  auto fields = tuple.elements();
  fields.resize(3);
  return {fields[0].text(), fields[1].text(), fields[2].integer() == 1};
}

// Creates a Graph. The arguments are its root and a list with the four fields of each CallSite.
PyObject* compiled_graph(PyObject* /*module*/, PyObject* arguments) {
  auto given = Ref::share(arguments).elements();
  given.resize(2);
  auto graph = std::make_unique<Graph>(Graph{part_in(given[0])});
  for (const Ref& each : given[1].elements()) {
    auto fields = each.elements();
    fields.resize(4);
    CallSite& site = graph->sites.emplace_back(CallSite{static_cast<std::size_t>(fields[0].integer().value_or(0))});
    for (const Ref& part : fields[1].elements()) site.opened.push_back(part_in(part));
    if (fields[3].is_none()) continue;
    site.dtype = dtype_named(fields[2].text());
    Encoder span;
    recording::encode_span(span, {.kind = SpanKind::op, .name = fields[3].text(), .annotated = true, .compiled = true});
    site.kernel = span.bytes();
  }
  return make_capsule(std::move(graph));
}

Graph::Named& names_under(Graph& graph, const ModuleSite& layer) {
  const auto [entry, is_new] = graph.named.try_emplace(layer.encoded_span());
  Graph::Named& named = entry->second;
  if (!is_new) return named;
  const bool is_own = graph.root.type.empty() || graph.root.type == layer.type();
  if (!is_own) named.root = recording::CachedSpan(layer.encode_part(graph.root.path, graph.root.type, false));
  for (const CallSite& site : graph.sites) {
    auto& parts = named.sites.emplace_back();
    for (const auto& [path, type, resumed] : site.opened)
      parts.emplace_back(layer.encode_part(is_own ? path : graph.root.path + '.' + path, type, resumed));
  }
  return named;
}

// Runs `action` if the call of the graph is being recorded. Running out of memory stops the thread's recording, but not
// the program.
template <typename Action>
bool with_run(PyObject* capsule, Action&& action) {
  auto* run = capsule_value<GraphRun>(capsule);
  auto* recorder = run ? ThreadRecorder::existing() : nullptr;
  try {
    return recorder && action(*run, *recorder);
  } catch (const std::bad_alloc&) {
    recorder->stop(ENOMEM);
    return false;
  }
}

void close_parts(GraphRun& run, ThreadRecorder& recorder, std::size_t kept, bool failed) {
  if (run.depth > kept) recorder.end(&run.parts[kept], recorder.now_ns(), std::nullopt, failed);
  run.depth = std::min(run.depth, kept);
}

// Returns the innermost open layer if the thread's layers are being recorded, and otherwise null.
const ModuleSite* recorded_site() {
  if (follow_schedule()) return nullptr;
  auto* recorder = ThreadRecorder::existing();
  if (recorder && is_capturing()) recorder->record_rest_in_full();
  return recorder && !recorder->muted() ? innermost_site(*recorder) : nullptr;
}

// Returns whether a layer is being recorded, and that layer's module. A compiled function has None as its module.
PyObject* recorded_layer(PyObject* /*module*/, PyObject* /*none*/) {
  const ModuleSite* layer = recorded_site();
  const Ref module = layer ? layer->module() : Ref();
  return Py_BuildValue("OO", layer ? Py_True : Py_False, module ? module.get() : Py_None);
}

// The argument is a capsule with a Graph, or None. Returns a capsule with a GraphRun, or None if the call is not
// recorded.
PyObject* enter_graph(PyObject* /*module*/, PyObject* capsule) {
  auto* graph = capsule_value<Graph>(capsule);
  const ModuleSite* layer = graph ? recorded_site() : nullptr;
  if (!layer) return Py_BuildValue("");
  auto run = std::make_unique<GraphRun>(GraphRun{Ref::share(capsule), graph, &names_under(*graph, *layer)});
  if (!run->named->root.bytes.empty()) ThreadRecorder::existing()->begin_part(&run->root, run->named->root);
  return make_capsule(std::move(run));
}

PyObject* leave_graph(PyObject* /*module*/, PyObject* capsule) {
  with_run(capsule, [](GraphRun& run, ThreadRecorder& recorder) {
    // A kernel that is still open has raised an exception.
    recorder.end(&run.kernel, recorder.now_ns(), std::nullopt, true);
    close_parts(run, recorder, 0, false);
    recorder.end(&run.root, recorder.now_ns(), std::nullopt, false);
    return true;
  });
  return Py_BuildValue("");
}

// Closes and opens parts to reach the given site. Returns whether operators are being recorded.
PyObject* enter_site(PyObject* /*module*/, PyObject* arguments) {
  return PyBool_FromLong(with_run(PyTuple_GetItem(arguments, 0), [&](GraphRun& run, ThreadRecorder& recorder) {
    const auto index = PyLong_AsSize_t(PyTuple_GetItem(arguments, 1));
    close_parts(run, recorder, run.graph->sites[index].kept, false);
    for (auto& span : run.named->sites[index]) {
      if (run.depth < run.parts.size()) recorder.begin_part(&run.parts[run.depth++], span);
    }
    return recorder.records_operators();
  }));
}

// The arguments are the run and the site, followed by the kernel's figures if they are known: flops, matmul flops,
// bytes read, bytes written and evaluations of special functions.
PyObject* begin_kernel(PyObject* /*module*/, PyObject* arguments) {
  with_run(PyTuple_GetItem(arguments, 0), [&](GraphRun& run, ThreadRecorder& recorder) {
    const auto given = Ref::share(arguments).elements();
    const CallSite& site = run.graph->sites[PyLong_AsSize_t(given[1].get())];
    Encoder figures;
    figures.tensor(site.dtype, Device::cpu, Storage::strided, {}).list(given.size() - 2);
    for (const Ref& figure : std::span(given).subspan(2)) figures.integer(figure.integer().value_or(-1));
    recorder.begin(&run.kernel, SpanKind::op, site.kernel,
                   given.size() > 2 ? std::optional(figures.bytes()) : std::nullopt);
    return true;
  });
  return Py_BuildValue("");
}

PyObject* end_kernel(PyObject* /*module*/, PyObject* capsule) {
  with_run(capsule, [](GraphRun& run, ThreadRecorder& recorder) {
    recorder.end(&run.kernel, recorder.now_ns(), std::nullopt, false);
    return true;
  });
  return Py_BuildValue("");
}

// Recording is muted during a compilation, because what the compiler runs is not inference. This variable holds the
// start time of the thread's compilation, or 0, and its address is the token for muting.
thread_local std::int64_t compiling_from_ns = 0;
// The number of open outer compilations. Dynamo reports some parts of those, such as autotuning, as compilations too.
thread_local int outer_compilations = 0;

// This function and the next take an argument for an outer compilation, which no call without an argument can end.
PyObject* begin_compilation(PyObject* /*module*/, PyObject* arguments) {
  if (PyTuple_Size(arguments) > 0) ++outer_compilations;
  if (auto* recorder = compiling_from_ns == 0 ? ThreadRecorder::current() : nullptr) {
    compiling_from_ns = recording::now_ns();
    recorder->mute(&compiling_from_ns);
  }
  return Py_BuildValue("");
}

PyObject* end_compilation(PyObject* /*module*/, PyObject* arguments) {
  if (PyTuple_Size(arguments) > 0) --outer_compilations;
  const auto from_ns = outer_compilations == 0 ? std::exchange(compiling_from_ns, 0) : 0;
  if (auto* recorder = from_ns == 0 ? nullptr : ThreadRecorder::existing()) {
    recorder->end(&compiling_from_ns, recording::now_ns(), std::nullopt, false);
    recorder->compilation(from_ns);
  }
  return Py_BuildValue("");
}

PyObject* show_region(PyObject* /*module*/, PyObject* arguments) {
  PyObject* id = nullptr;
  int is_shown = 0;
  if (PyArg_ParseTuple(arguments, "Up", &id, &is_shown) == 0) return nullptr;
  pytorch::show_compiled_region(Ref::share(id).text(), is_shown != 0);
  return Py_BuildValue("");
}

}  // namespace

int add_compiler_functions(PyObject* module) {
  static std::array<PyMethodDef, 11> functions{
      {{"compiled_graph", guarded<compiled_graph>, METH_VARARGS, nullptr},
       {"recorded_layer", guarded<recorded_layer>, METH_NOARGS, nullptr},
       {"enter_graph", guarded<enter_graph>, METH_O, nullptr},
       {"leave_graph", leave_graph, METH_O, nullptr},
       {"enter_site", enter_site, METH_VARARGS, nullptr},
       {"begin_kernel", begin_kernel, METH_VARARGS, nullptr},
       {"end_kernel", end_kernel, METH_O, nullptr},
       {"begin_compilation", guarded<begin_compilation>, METH_VARARGS, nullptr},
       {"end_compilation", guarded<end_compilation>, METH_VARARGS, nullptr},
       {"show_region", guarded<show_region>, METH_VARARGS, nullptr},
       {}}};
  return PyModule_AddFunctions(module, functions.data());
}

}  // namespace layerprof::python
