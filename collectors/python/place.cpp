#include "place.h"

#include <deque>

#include "layers.h"
#include "recording/thread_recorder.h"

namespace layerprof::python {
namespace {

Ref children_of(const Ref& module) {
  static const Name modules("_modules");
  return module.field(modules);
}

Ref parameters_of(const Ref& module) {
  static const Name parameters("_parameters");
  return module.field(parameters);
}

}  // namespace

std::shared_ptr<Place> Places::find(const Ref& module) const {
  const auto found = by_module_.find(module.get());
  return found != by_module_.end() && found->second->is_of(module) ? found->second : nullptr;
}

std::shared_ptr<Place> Places::add(const Ref& module, std::shared_ptr<Place> place) {
  if (by_module_.size() >= sweep_at_) {
    std::erase_if(by_module_, [](const auto& entry) { return entry.second->expired(); });
    sweep_at_ = std::max(sweep_at_, 2 * by_module_.size());
  }
  return by_module_[module.get()] = std::move(place);
}

Place::Place(const Framework& framework, const Ref& module, Span span)
    : weak_module_(Ref::take(PyWeakref_NewRef(module.get(), nullptr))), span_(std::move(span)) {
  const auto parameters = index_contents(framework, module);
  // A TorchScript module keeps its parameters in C++.
  if (const Ref own = parameters_of(module); own && PyDict_Check(own.get())) {
    if (const auto count = count_parameters(framework, parameters)) {
      span_.parameters = count->elements;
      span_.parameter_bytes = count->bytes;
    }
  }
  // `nn.Softmax()(x)` makes a module for each call, and those are all one model.
  static std::int64_t instances = 0;
  if (span_.owner.empty() && (!holders_.empty() || span_.parameters != 0)) span_.instance = ++instances;
  recording::Encoder out;
  recording::encode_span(out, span_);
  encoded_span_ = out.bytes();
}

std::shared_ptr<Place> Place::of_root(const Framework& framework, const Ref& module) {
  static Places& roots = *new Places;  // never freed: Python is gone by the time destructors run
  if (auto known = roots.find(module)) return known;
  const auto type = module.type_name();
  return roots.add(module, std::shared_ptr<Place>(new Place(framework, module, {.name = type, .type = type})));
}

std::shared_ptr<Place> Place::callee(const Framework& framework, const Ref& module) {
  if (auto known = callees_.find(module)) return known;
  Span span{
      .type = module.type_name(), .owner = span_.owner.empty() ? span_.type : span_.owner, .instance = span_.instance};
  for (auto caller = shared_from_this(); caller && span.name.empty(); caller = caller->caller_.lock()) {
    if (caller->is_of(module)) {
      span.name = caller->span_.name;
    } else if (const auto path = caller->path_to(framework, module)) {
      span.name = caller->below(*path);
    }
  }
  if (span.name.empty()) span.name = below(span.type);
  std::shared_ptr<Place> place(new Place(framework, module, std::move(span)));
  place->caller_ = weak_from_this();
  return callees_.add(module, std::move(place));
}

bool Place::holds(const Framework& framework, const Ref& module) { return path_to(framework, module).has_value(); }

bool Place::wants_outputs(std::string_view encoded_input) {
  // Two, since the first call may fail or be a warm-up that takes another path.
  constexpr int described_calls = 2;
  constexpr std::size_t described_inputs = 256;
  const auto key = std::hash<std::string_view>()(encoded_input);
  if (calls_by_input_.size() >= described_inputs && !calls_by_input_.contains(key)) return false;
  int& calls = calls_by_input_[key];
  if (calls == described_calls) return false;
  ++calls;
  return true;
}

std::string Place::below(const std::string& relative_path) const {
  return span_.owner.empty() ? relative_path : span_.name + '.' + relative_path;
}

// Returns the distinct parameters that it passes.
std::vector<Ref> Place::index_contents(const Framework& framework, const Ref& module) {
  std::unordered_map<PyObject*, Holder> holders;
  std::unordered_set<PyObject*> seen_parameters;
  std::vector<Ref> parameters;
  for (std::deque<Ref> queue{module}; !queue.empty(); queue.pop_front()) {
    const Ref& holder = queue.front();
    hook_class_of(holder);
    parameters_of(holder).for_each_item([&](const Ref& /*name*/, const Ref& parameter) {
      if (parameter.is_a(framework.tensor_class) && seen_parameters.insert(parameter.get()).second) {
        parameters.push_back(parameter);
      }
    });
    children_of(holder).for_each_item([&](const Ref& name, const Ref& child) {
      if (!child.is_a(framework.layer_class) || child.get() == module.get()) return;
      if (holders.try_emplace(child.get(), Holder{holder.get(), name}).second) queue.push_back(child);
    });
  }
  holders_.swap(holders);
  return parameters;
}

// The index may be stale, so the path that it gives is followed through the live modules.
std::optional<std::string> Place::indexed_path_to(const Ref& module) const {
  std::vector<Ref> attributes;
  for (auto step = holders_.find(module.get()); step != holders_.end(); step = holders_.find(step->second.module)) {
    attributes.push_back(step->second.attribute);
  }
  if (attributes.empty()) return std::nullopt;
  std::string path;
  Ref reached = weak_module_.call();
  for (auto attribute = attributes.rbegin(); attribute != attributes.rend(); ++attribute) {
    reached = children_of(reached).item(attribute->get());
    path += (attribute == attributes.rbegin() ? "" : ".") + attribute->text();
  }
  return reached.get() == module.get() ? std::optional(path) : std::nullopt;
}

std::optional<std::string> Place::path_to(const Framework& framework, const Ref& module) {
  if (auto path = indexed_path_to(module)) return path;
  // A module made inside forward() would otherwise cost a walk of the model at every call.
  if (stray_types_.contains(Py_TYPE(module.get()))) return std::nullopt;
  index_contents(framework, weak_module_.call());
  auto path = indexed_path_to(module);
  if (!path) stray_types_.insert(Py_TYPE(module.get()));
  return path;
}

}  // namespace layerprof::python
