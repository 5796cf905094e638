// Remembers the places from which a program calls its models again and again, so that such a call needs no inspection
// of the Python stack. That inspection would be the largest cost of a timing-only step. The caller must hold the GIL.
//
// A place is trusted once many inspections in a row have found the same site there, and is still inspected at times.
#pragma once

#include "collectors/injected/python/module_site.h"

#include <array>
#include <memory>

#include "collectors/recording/writer/schedule.h"

namespace layerprof::python {

// The pointers are only compared.
struct Caller {
  const void* module = nullptr;
  const void* code = nullptr;       // the code of the calling function
  std::uint64_t operator_mode = 0;  // This differs while torch.jit.trace runs.
  std::uint64_t epoch = 0;

  bool operator==(const Caller&) const = default;
};

class KnownCallers {
 public:
  struct Entry {
    Caller caller;
    std::shared_ptr<ModuleSite> site;
    const LayerClasses* framework = nullptr;
    std::uint64_t calls = 0;
  };

  // Returns the trusted place from which `module` was last called, or null.
  const Entry* latest_of(const PyObject* module) const {
    const Entry* entry = latest_[recording::mix_bits(reinterpret_cast<std::uintptr_t>(module)) % latest_.size()];
    return entry && entry->caller.module == module && entry->calls >= trusted_calls && entry->site->is_of(module)
               ? entry
               : nullptr;
  }

  // Returns null if the stack must be inspected. The result must then be passed to learn().
  std::shared_ptr<ModuleSite> find(const Caller& caller, const Ref& module) {
    Entry& entry = entry_of(caller);
    latest_[recording::mix_bits(reinterpret_cast<std::uintptr_t>(module.get())) % latest_.size()] = &entry;
    if (entry.caller != caller || entry.calls < trusted_calls || !entry.site->is_of(module)) return nullptr;
    return ++entry.calls % calls_per_inspection == 0 ? nullptr : entry.site;
  }

  // `site` is null if the call turned out not to be an outermost layer.
  void learn(const Caller& caller, const std::shared_ptr<ModuleSite>& site) {
    Entry& entry = entry_of(caller);
    if (site && entry.caller == caller && entry.site == site) {
      entry.calls += entry.calls < trusted_calls ? 1 : 0;
    } else {
      entry = {caller, site, site ? LayerClasses::of(site->module()) : nullptr};
    }
  }

 private:
  static constexpr std::uint64_t trusted_calls = 64;
  static constexpr std::uint64_t calls_per_inspection = 16;

  Entry& entry_of(const Caller& caller) {
    const auto addresses =
        reinterpret_cast<std::uintptr_t>(caller.module) + reinterpret_cast<std::uintptr_t>(caller.code);
    return entries_[recording::mix_bits(addresses) % entries_.size()];
  }

  std::array<Entry, 256> entries_;
  std::array<const Entry*, 64> latest_{};  // by a hash of the module
};

}  // namespace layerprof::python
