// Records NVTX ranges. NVTX loads the library that NVTX_INJECTION64_PATH names, once for each binary that uses it, and
// needs neither CUPTI nor a GPU to do so.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#if __has_include(<nvtx3/nvToolsExtPayload.h>)  // CUDA 12.8 does not have it.
#include <nvtx3/nvToolsExtPayload.h>
#endif

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <string>
#include <vector>

#include "collectors/injected/gpu/tracer.h"
#include "collectors/posix/clock.h"
#include "collectors/recording/writer/gpu_recorder.h"

namespace layerprof::nvtx {
namespace {

using recording::GpuRecorder;

// The ranges in these domains mark calls into NVIDIA's libraries, not the layers of a model.
constexpr auto library_domains = std::to_array<std::string_view>(
    {"NCCL", "CCCL", "NVSHMEM", "cuBLAS", "cuBLASLt", "cuDNN", "cuFFT", "cuFile", "cuSPARSE", "cuSOLVER"});

// The handle of a domain or registered string is the address of an Interned. An Interned is never freed, because
// another binary may still hold the handle.
struct Interned {
  std::string text;
  const Interned* next = nullptr;
};

// This takes no lock, so that a fork cannot leave one held.
const Interned* intern(std::string_view text) {
  static std::array<std::atomic<const Interned*>, 4096> buckets;
  auto& bucket = buckets[std::hash<std::string_view>()(text) % buckets.size()];
  for (const Interned* head = bucket;;) {
    for (const Interned* known = head; known; known = known->next) {
      if (known->text == text) return known;
    }
    auto made = std::make_unique<Interned>(Interned{std::string(text), head});
    if (bucket.compare_exchange_strong(head, made.get())) return made.release();
  }
}

struct OpenRange {
  const void* domain = nullptr;
  nvtxRangeId_t id = 0;  // The id is 0 for a push/pop range, and positive for a start/end range.
  std::string name;
  std::int64_t begin_ns = 0;
  bool is_wanted = true;
  bool is_step = false;
};

struct ThreadRanges {
  std::vector<OpenRange> open;
  std::int64_t last_step_ns = 0;
  std::size_t skipped = 0;  // The number of open pushes that exceeded max_open_ranges.

  ThreadRanges() = default;
  ThreadRanges(const ThreadRanges&) = delete;
  ThreadRanges& operator=(const ThreadRanges&) = delete;
  ~ThreadRanges() { is_destroyed = true; }

  // The program may still call NVTX after the thread's ThreadRanges has been destroyed.
  static inline thread_local bool is_destroyed = false;
};

thread_local ThreadRanges thread_ranges;

std::string utf8(const char* text) { return text ? text : ""; }

std::string utf8(const wchar_t* text) {
  try {
    return text ? std::filesystem::path(std::u32string(text, text + std::wcslen(text))).string() : "";
  } catch (const std::filesystem::filesystem_error&) {
    return "";
  }
}

std::string utf8(const nvtxEventAttributes_t* attributes) {
  if (!attributes) return "";
  const auto& message = attributes->message;
  if (attributes->messageType == NVTX_MESSAGE_TYPE_ASCII) return utf8(message.ascii);
  if (attributes->messageType == NVTX_MESSAGE_TYPE_UNICODE) return utf8(message.unicode);
  const bool registered = attributes->messageType == NVTX_MESSAGE_TYPE_REGISTERED && message.registered;
  return registered ? reinterpret_cast<const Interned*>(message.registered)->text : "";
}

std::uint8_t is_domain_enabled(nvtxDomainHandle_t domain) {
  const auto* named = reinterpret_cast<const Interned*>(domain);
  return !named || std::ranges::count(library_domains, named->text) == 0 ? 1 : 0;
}

// Returns the result of `action`, or `otherwise` if the range is not recorded. It leaves errno unchanged.
template <typename Result, typename Action>
Result with_ranges(nvtxDomainHandle_t domain, Result otherwise, Action&& action) {
  if (ThreadRanges::is_destroyed || is_domain_enabled(domain) == 0) return otherwise;
  const int saved_errno = errno;
  try {
    otherwise = action(thread_ranges);
  } catch (const std::bad_alloc&) {
    if (auto* recorder = GpuRecorder::existing()) recorder->stop(ENOMEM);
  }
  errno = saved_errno;
  return otherwise;
}

int depth_in(const ThreadRanges& ranges, const void* domain) {
  return static_cast<int>(
      std::ranges::count_if(ranges.open, [&](auto& range) { return range.domain == domain && range.id == 0; }));
}

void open(ThreadRanges& ranges, const void* domain, nvtxRangeId_t id, std::string name) {
  constexpr std::size_t max_name_bytes = 4096;
  name = name.empty() ? "(unnamed)" : name.substr(0, max_name_bytes);
  if (id == 0) cupti::begin_step(cupti::StepSource::range, cupti::range_key(name));
  // A step is recorded completely or not at all, so an inner range follows the decision for the range around it.
  const auto& schedule = recording::Schedule::current();
  const auto named = schedule.terms().step_key;
  const bool is_step = named == 0 ? ranges.open.empty() : recording::step_key(name) == named;
  const bool is_wanted =
      is_step ? schedule.takes(recording::now_ns()) : ranges.open.empty() || ranges.open.back().is_wanted;
  if (is_step && is_wanted) recording::Schedule::current().spend(recording::step_cost_bytes);
  // The step needs its counters and kernels until it ends, so the burst is extended by twice the last step's length.
  if (is_step && is_wanted && !schedule.records_everything()) {
    const auto time_ns = recording::now_ns();
    recording::Schedule::current().extend_burst(time_ns, time_ns + 2 * ranges.last_step_ns);
  }
  ranges.open.push_back({domain, id, std::move(name), 0, is_wanted, is_step});
  ranges.open.back().begin_ns = recording::now_ns();
}

bool close(ThreadRanges& ranges, const void* domain, nvtxRangeId_t id) {
  const auto end_ns = recording::now_ns();
  const auto found = std::find_if(ranges.open.rbegin(), ranges.open.rend(),
                                  [&](auto& range) { return range.id == id && (id != 0 || range.domain == domain); });
  if (found == ranges.open.rend()) return false;
  if (found->is_step) ranges.last_step_ns = end_ns - found->begin_ns;
  if (auto* recorder = found->is_wanted ? GpuRecorder::current() : nullptr)
    recorder->range(found->begin_ns, end_ns, found->name);
  ranges.open.erase(found.base() - 1);
  if (id == 0) cupti::end_step(cupti::StepSource::range);
  return true;
}

constexpr std::size_t max_open_ranges = max_span_depth / 4;

template <typename Message>
int push_in(nvtxDomainHandle_t domain, Message message) {
  return with_ranges(domain, NVTX_NO_PUSH_POP_TRACKING, [&](ThreadRanges& ranges) {
    const int depth = depth_in(ranges, domain);
    if (ranges.open.size() < max_open_ranges) {
      open(ranges, domain, 0, utf8(message));
    } else {
      ++ranges.skipped;
    }
    return depth;
  });
}

int pop_in(nvtxDomainHandle_t domain) {
  return with_ranges(domain, NVTX_NO_PUSH_POP_TRACKING, [&](ThreadRanges& ranges) {
    if (ranges.skipped > 0) {
      --ranges.skipped;
    } else if (!close(ranges, domain, 0)) {
      return -1;
    }
    return depth_in(ranges, domain);
  });
}

// A range that another thread ends is not a layer of either thread. It stays in this thread's list until the list is
// full and it is the oldest start/end range.
template <typename Message>
nvtxRangeId_t start_in(nvtxDomainHandle_t domain, Message message) {
  static std::atomic<nvtxRangeId_t> last_id;
  return with_ranges(domain, nvtxRangeId_t{0}, [&](ThreadRanges& ranges) {
    const auto is_started = [](const OpenRange& range) { return range.id != 0; };
    if (std::ranges::count_if(ranges.open, is_started) >= std::ptrdiff_t{max_open_ranges / 2}) {
      ranges.open.erase(std::ranges::find_if(ranges.open, is_started));
    }
    const nvtxRangeId_t id = ++last_id;
    open(ranges, domain, id, utf8(message));
    return id;
  });
}

void end_in(nvtxDomainHandle_t domain, nvtxRangeId_t id) {
  with_ranges(domain, false, [&](ThreadRanges& ranges) { return id != 0 && close(ranges, domain, id); });
}

template <typename Message>
int push(Message message) {
  return push_in(nullptr, message);
}
int pop() { return pop_in(nullptr); }
template <typename Message>
nvtxRangeId_t start(Message message) {
  return start_in(nullptr, message);
}
void end(nvtxRangeId_t id) { end_in(nullptr, id); }

template <typename Text>
const void* create_domain(Text name) {
  try {
    return intern(utf8(name));
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

template <typename Text>
const void* register_string(nvtxDomainHandle_t /*domain*/, Text text) {
  return create_domain(text);
}

struct Handler {
  template <typename Result, typename... Arguments>
  Handler(unsigned callback, Result (*given)(Arguments...))
      : id(callback), function(reinterpret_cast<NvtxFunctionPointer>(reinterpret_cast<void*>(given))) {}

  unsigned id;
  NvtxFunctionPointer function;
};

void install(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module,
             std::initializer_list<Handler> handlers) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks.GetModuleFunctionTable(module, &table, &size) == 0 || !table) return;
  for (const auto& handler : handlers) {
    if (handler.id < size && table[handler.id]) *table[handler.id] = handler.function;
  }
}

int attach(NvtxGetExportTableFunc_t get_table) {
  using Attributes = const nvtxEventAttributes_t*;
  const auto destination = recording::Destination::from_environment();
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  if (!destination || !callbacks) return 0;
  GpuRecorder::start(*destination);
  install(*callbacks, NVTX_CB_MODULE_CORE,
          {{NVTX_CBID_CORE_RangePushEx, push<Attributes>},
           {NVTX_CBID_CORE_RangePushA, push<const char*>},
           {NVTX_CBID_CORE_RangePushW, push<const wchar_t*>},
           {NVTX_CBID_CORE_RangePop, pop},
           {NVTX_CBID_CORE_RangeStartEx, start<Attributes>},
           {NVTX_CBID_CORE_RangeStartA, start<const char*>},
           {NVTX_CBID_CORE_RangeStartW, start<const wchar_t*>},
           {NVTX_CBID_CORE_RangeEnd, end}});
  install(*callbacks, NVTX_CB_MODULE_CORE2,
          {{NVTX_CBID_CORE2_DomainRangePushEx, push_in<Attributes>},
           {NVTX_CBID_CORE2_DomainRangePop, pop_in},
           {NVTX_CBID_CORE2_DomainRangeStartEx, start_in<Attributes>},
           {NVTX_CBID_CORE2_DomainRangeEnd, end_in},
           {NVTX_CBID_CORE2_DomainCreateA, create_domain<const char*>},
           {NVTX_CBID_CORE2_DomainCreateW, create_domain<const wchar_t*>},
           {NVTX_CBID_CORE2_DomainRegisterStringA, register_string<const char*>},
           {NVTX_CBID_CORE2_DomainRegisterStringW, register_string<const wchar_t*>}});
  return 1;
}

}  // namespace
}  // namespace layerprof::nvtx

#ifdef NVTX3EXT_CBID_nvtxDomainIsEnabled
// NVTX 3.2.0 and 3.2.1 treat a domain as disabled unless the tool implements nvtxDomainIsEnabled, and Python's nvtx
// package then emits no ranges. That function belongs to the payload extension. NVTX disables every slot that is left
// unset.
extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t* module) {
  // The high byte of a compatibility id changes when the slots do.
  const bool is_payload =
      module->moduleId == NVTX_EXT_PAYLOAD_MODULEID && module->compatId >> 8U == NVTX_EXT_PAYLOAD_COMPATID >> 8U;
  if (is_payload && module->segmentsCount > 0 && module->segments->slotCount > NVTX3EXT_CBID_nvtxDomainIsEnabled) {
    module->segments->functionSlots[NVTX3EXT_CBID_nvtxDomainIsEnabled] =
        reinterpret_cast<std::intptr_t>(layerprof::nvtx::is_domain_enabled);
  }
  return 1;
}
#endif

extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  try {
    return layerprof::nvtx::attach(get_table);
  } catch (const std::bad_alloc&) {
    return 0;
  }
}
