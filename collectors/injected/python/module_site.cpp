#include "collectors/injected/python/module_site.h"

#include <deque>

#include "collectors/injected/python/layers.h"
#include "collectors/injected/python/parameters.h"
#include "collectors/recording/writer/thread_recorder.h"

namespace layerprof::python {
namespace {

// torch.compile wraps a module in an OptimizedModule, which holds it under this name. Paths omit the wrapper.
constexpr std::string_view wrapped_attribute = "_orig_mod";

// The cache is never freed, because Python has shut down by the time that static destructors run.
SiteCache& roots = *new SiteCache;

Ref child_of(const Ref& module, const Ref& name) {
  const LayerClasses* framework = LayerClasses::of(module);
  return framework ? framework->child(module, name) : Ref();
}

Ref unwrapped(const Ref& module) {
  static const Name wrapped(wrapped_attribute.data());
  const Ref inner = module.type_name() == "OptimizedModule" ? child_of(module, Ref::share(wrapped)) : Ref();
  return inner ? inner : module;
}

std::string class_name(const Ref& module) { return unwrapped(module).type_name(); }

std::string encoded(const Span& span) {
  recording::Encoder out;
  recording::encode_span(out, span);
  return std::string(out.bytes());
}

}  // namespace

std::shared_ptr<ModuleSite> SiteCache::find(const Ref& module) {
  if (next_ >= entries_.size()) next_ = 0;
  if (entries_.empty() || entries_[next_].first != module.get()) {
    const auto found = by_module_.find(module.get());
    if (found == by_module_.end()) return nullptr;
    next_ = found->second;
  }
  const auto& site = entries_[next_++].second;
  return site->is_of(module) ? site : nullptr;
}

std::shared_ptr<ModuleSite> SiteCache::add(const Ref& module, std::shared_ptr<ModuleSite> site) {
  if (entries_.size() >= sweep_at_) {
    std::erase_if(entries_, [](const auto& entry) { return entry.second->expired(); });
    by_module_.clear();
    for (const auto& [known, known_site] : entries_) by_module_.emplace(known, by_module_.size());
    sweep_at_ = std::max(sweep_at_, 2 * entries_.size());
  }
  const auto [entry, is_new] = by_module_.try_emplace(module.get(), entries_.size());
  if (is_new) entries_.emplace_back(module.get(), nullptr);
  auto& known = entries_[entry->second].second;
  // Creating a site can release the GIL, so another thread may have added one for the same module in the meantime.
  if (is_new || !known->is_of(module)) known = std::move(site);
  return known;
}

ModuleSite::ModuleSite(const Ref& module, Span span) : weak_module_(module.weak()), span_(std::move(span)) {
  const auto modules = index_contents(module);
  if (const LayerClasses* framework = LayerClasses::of(module); framework && framework->shows_parameters(module)) {
    if (const auto count = count_parameters(modules)) {
      span_.parameters = count->elements;
      span_.parameter_bytes = count->bytes;
    }
  }
  // A root with no children or parameters gets no instance number. `nn.Softmax()(x)` creates a module on each call, and
  // all of those are one model.
  static std::int64_t instances = 0;
  if (span_.owner.empty() && (!holders_.empty() || span_.parameters != 0)) span_.instance = ++instances;
  known_span_ = recording::CachedSpan(encoded(span_));
}

std::shared_ptr<ModuleSite> ModuleSite::of_root(const Ref& module) {
  if (auto known = roots.find(module)) return known;
  const auto type = class_name(module);
  return roots.add(module, std::shared_ptr<ModuleSite>(new ModuleSite(module, {.name = type, .type = type})));
}

void ModuleSite::forget_roots() { std::exchange(roots, {}); }

std::shared_ptr<ModuleSite> ModuleSite::of_function(const std::string& name) {
  return std::shared_ptr<ModuleSite>(new ModuleSite({}, {.name = name, .type = "function", .compiled = true}));
}

std::shared_ptr<ModuleSite> ModuleSite::callee(const Ref& module) {
  if (auto known = callees_.find(module)) return known;
  Span span{
      .type = class_name(module), .owner = span_.owner.empty() ? span_.name : span_.owner, .instance = span_.instance};
  for (auto caller = shared_from_this(); caller && span.name.empty(); caller = caller->caller_.lock()) {
    if (caller->is_of(module)) {
      span.name = caller->span_.name;
    } else if (const auto path = caller->path_to(module); path && !path->empty()) {
      span.name = caller->full_path(*path);
    }
  }
  if (span.name.empty()) span.name = full_path(span.type);
  std::shared_ptr<ModuleSite> site(new ModuleSite(module, std::move(span)));
  site->caller_ = weak_from_this();
  return callees_.add(module, std::move(site));
}

bool ModuleSite::holds(const Ref& module) { return path_to(module).has_value(); }

std::shared_ptr<ModuleSite> ModuleSite::part(const std::string& name, const std::string& type) {
  auto& site = parts_[{name, type}];
  if (site) return site;
  site.reset(new ModuleSite({}, {.name = full_path(name),
                                 .type = type,
                                 .owner = span_.owner.empty() ? span_.name : span_.owner,
                                 .instance = span_.instance,
                                 .parameters = 0,
                                 .parameter_bytes = 0}));
  site->caller_ = weak_from_this();
  site->is_uncalled_ = site->is_part_ = true;
  return site;
}

bool ModuleSite::adopts(const Ref& module) {
  if (is_of(module)) return true;
  if (!is_part_) {
    const Ref own = weak_module_.call();
    return !own.is_none() && unwrapped(own).get() == unwrapped(module).get();
  }
  if (const auto outer = caller_.lock(); outer && outer->is_uncalled_ && !outer->is_part_ && outer->adopts(module))
    return true;
  if (class_name(module) != span_.type) return false;
  weak_module_ = module.weak();
  unheld_types_.clear();
  return true;
}

bool ModuleSite::wants_outputs(std::string_view encoded_input) {
  // Two calls are described, because the first may fail or be a warm-up that takes a different path.
  constexpr int described_calls = 2;
  constexpr std::size_t described_inputs = 256;
  if (const auto epoch = recording::Schedule::epoch(); std::exchange(outputs_epoch_, epoch) != epoch)
    calls_by_input_.clear();
  const auto key = std::hash<std::string_view>()(encoded_input);
  if (calls_by_input_.size() >= described_inputs && !calls_by_input_.contains(key)) return false;
  int& calls = calls_by_input_[key];
  if (calls == described_calls) return false;
  ++calls;
  return true;
}

std::string ModuleSite::encode_part(const std::string& relative_path, const std::string& type, bool resumed) const {
  return encoded({.name = full_path(relative_path),
                  .type = type,
                  .owner = span_.owner.empty() ? span_.name : span_.owner,
                  .instance = span_.instance,
                  .resumed = resumed,
                  .compiled = true});
}

std::uint64_t ModuleSite::mode() const {
  static const Name training("training");
  static const Name fields("__dict__");
  const Ref holder = Ref::share(const_cast<PyObject*>(weak_parameter_holder_.referent()));
  const LayerClasses* framework = LayerClasses::of(holder);
  if (!framework) return 0;
  return 2 * static_cast<std::uint64_t>(dtype_of(*framework, framework->first_parameter(holder))) +
         (holder.field(fields).item(training).get() == Py_True ? 1 : 0);
}

std::string ModuleSite::full_path(const std::string& relative_path) const {
  return span_.owner.empty() ? relative_path : span_.name + '.' + relative_path;
}

// Rebuilds `holders_` by a breadth-first walk. Returns the module and all the modules inside it.
std::vector<Ref> ModuleSite::index_contents(const Ref& module) {
  std::unordered_map<PyObject*, Holder> holders;
  std::vector<Ref> modules;
  bool has_parameters = false;
  for (std::deque<Ref> queue{module}; !queue.empty(); queue.pop_front()) {
    const Ref& holder = queue.front();
    const LayerClasses* framework = LayerClasses::of(holder);
    if (!framework) continue;
    hook_class_of(holder);
    modules.push_back(holder);
    framework->for_each_parameter(holder, [&](const Ref& /*name*/, const Ref& parameter) {
      if (framework->class_of(parameter) && !std::exchange(has_parameters, true))
        weak_parameter_holder_ = holder.weak();
    });
    framework->for_each_child(holder, [&](const Ref& name, const Ref& child) {
      if (!name || !LayerClasses::of(child) || child.get() == module.get()) return;
      if (holders.try_emplace(child.get(), Holder{holder.get(), name}).second) queue.push_back(child);
    });
  }
  holders_.swap(holders);
  return modules;
}

// The index may be stale, so the path is checked by following it through the live modules.
std::optional<std::string> ModuleSite::indexed_path_to(const Ref& module) const {
  std::vector<Ref> attributes;
  for (auto step = holders_.find(module.get()); step != holders_.end(); step = holders_.find(step->second.module)) {
    attributes.push_back(step->second.attribute);
  }
  if (attributes.empty()) return std::nullopt;
  std::string path;
  Ref reached = weak_module_.call();
  for (auto attribute = attributes.rbegin(); attribute != attributes.rend(); ++attribute) {
    reached = child_of(reached, *attribute);
    if (const auto name = attribute->text(); name != wrapped_attribute) path += (path.empty() ? "" : ".") + name;
  }
  return reached.get() == module.get() ? std::optional(path) : std::nullopt;
}

std::optional<std::string> ModuleSite::path_to(const Ref& module) {
  if (auto path = indexed_path_to(module)) return path;
  // Without this check, a module that is created inside forward() would cost a walk of the model on every call.
  if (unheld_types_.contains(Py_TYPE(module.get()))) return std::nullopt;
  index_contents(weak_module_.call());
  auto path = indexed_path_to(module);
  if (!path) unheld_types_.insert(Py_TYPE(module.get()));
  return path;
}

}  // namespace layerprof::python
