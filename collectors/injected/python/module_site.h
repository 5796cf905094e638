// A ModuleSite is a module as it is called from one position in a model, with the name that it has there. Everything
// here needs the GIL.
//
// A site holds only weak references and writes nothing into a module, so modules are freed, copied and pickled as they
// are without layerprof.
#pragma once

#include "collectors/injected/python/ref.h"

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "collectors/injected/python/tensors.h"
#include "collectors/recording/writer/span_writer.h"
#include "layerprof/events/event.h"

namespace layerprof::python {

class ModuleSite;

// Maps modules to their sites. The address of a freed module may be reused, so each hit is verified.
class SiteCache {
 public:
  std::shared_ptr<ModuleSite> find(const Ref& module);
  std::shared_ptr<ModuleSite> add(const Ref& module, std::shared_ptr<ModuleSite> site);

 private:
  // The entries are in the order of their first calls. Later calls usually repeat that order, so find() tries the entry
  // at `next_` before it uses the hash table.
  std::vector<std::pair<PyObject*, std::shared_ptr<ModuleSite>>> entries_;
  std::size_t next_ = 0;
  std::unordered_map<PyObject*, std::size_t> by_module_;
  std::size_t sweep_at_ = 64;  // At this size, add() removes the entries of freed modules.
};

class ModuleSite : public std::enable_shared_from_this<ModuleSite> {
 public:
  // Returns the site of a module that has no known parent.
  static std::shared_ptr<ModuleSite> of_root(const Ref& module);

  // Makes of_root() describe each module anew.
  static void forget_roots();

  // Creates the site of a compiled function, which has no module.
  static std::shared_ptr<ModuleSite> of_function(const std::string& name);

  // Returns the site of `module` when this site's module calls it. Its name is its attribute path in this module, or
  // else in the nearest caller that holds it. If no caller holds it, it is named after its class.
  std::shared_ptr<ModuleSite> callee(const Ref& module);
  bool holds(const Ref& module);
  // Returns the site of a named part of this layer, which an engine's hooks begin and end.
  std::shared_ptr<ModuleSite> part(const std::string& name, const std::string& type);

  // An engine's hooks open a layer without a call of its module. When that call then follows, it is the same layer.
  void mark_as_uncalled() { is_uncalled_ = true; }
  bool is_uncalled() const { return is_uncalled_; }
  // Returns whether `module` is this site's own, or the model that this part is in. A part has no module of its own
  // until it meets one whose class is its type.
  bool adopts(const Ref& module);

  bool is_of(const Ref& module) const { return is_of(module.get()); }
  bool is_of(const PyObject* module) const { return weak_module_.referent() == module; }
  // Returns None if the site has no module, or if the module was freed.
  Ref module() const { return weak_module_.call(); }
  bool expired() const { return weak_module_.call().is_none(); }
  const std::string& encoded_span() const { return known_span_.bytes; }
  recording::CachedSpan& known_span() { return known_span_; }

  const std::string& type() const { return span_.type; }
  bool is_leaf() const { return holders_.empty(); }
  // Returns the encoded span of an inner layer that runs as compiled code, without a call of its module.
  std::string encode_part(const std::string& relative_path, const std::string& type, bool resumed) const;
  // Returns a value that changes when the model is cast to another data type or put into training mode.
  std::uint64_t mode() const;

  // Returns true for the first few calls with each input in an epoch. Only those calls have their layers' outputs
  // recorded.
  bool wants_outputs(std::string_view encoded_input);

 private:
  struct Holder {
    PyObject* module;  // This pointer may dangle. It is only compared, or looked up in `holders_`.
    Ref attribute;
  };

  ModuleSite(const Ref& module, Span span);
  std::vector<Ref> index_contents(const Ref& module);
  std::optional<std::string> indexed_path_to(const Ref& module) const;
  std::optional<std::string> path_to(const Ref& module);
  std::string full_path(const std::string& relative_path) const;

  // The members that every call reads come first, so that they share cache lines.
  Ref weak_module_;
  bool is_uncalled_ = false;
  recording::CachedSpan known_span_;
  SiteCache callees_;
  Ref weak_parameter_holder_;  // The first layer in the module that has parameters.
  Span span_;
  std::weak_ptr<ModuleSite> caller_;
  std::unordered_map<PyObject*, Holder> holders_;  // The parent of each inner module, on its shortest path.
  std::unordered_set<void*> unheld_types_;         // The classes of callees that were not found in the module.
  std::unordered_map<std::size_t, int> calls_by_input_;
  std::uint64_t outputs_epoch_ = 0;  // the Schedule::epoch() that `calls_by_input_` is of
  std::map<std::pair<std::string, std::string>, std::shared_ptr<ModuleSite>> parts_;  // by name and type
  bool is_part_ = false;
};

}  // namespace layerprof::python
