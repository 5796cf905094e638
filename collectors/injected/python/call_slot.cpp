#include "collectors/injected/python/call_slot.h"

#include <stdexcept>
#include <unordered_set>
#include <vector>

namespace layerprof::python {
namespace {

// The stable ABI can read a slot but not write one. Since Python 2, thirteen word-sized fields have lain between the
// header and tp_call. CallSlot's constructor checks this offset against PyType_GetSlot().
ternaryfunc& slot_of(const Ref& type) {
  constexpr std::size_t offset = sizeof(PyVarObject) + 13 * sizeof(void*);
  return *reinterpret_cast<ternaryfunc*>(reinterpret_cast<char*>(type.get()) + offset);
}

}  // namespace

CallSlot::CallSlot(const Ref& base_class, ternaryfunc replacement)
    : original_(slot_of(base_class)), replacement_(replacement) {
  void* official = PyType_GetSlot(reinterpret_cast<PyTypeObject*>(base_class.get()), Py_tp_call);
  if (!official || official != reinterpret_cast<void*>(original_)) {
    throw std::runtime_error("this Python lays out classes in an unknown way");
  }
}

void CallSlot::replace_in_subclasses(const Ref& type, ternaryfunc from, ternaryfunc to) {
  static const Name subclasses_of("__subclasses__");
  const Ref metaclass = Ref::share(reinterpret_cast<PyObject*>(&PyType_Type));
  std::unordered_set<PyObject*> seen;
  for (std::vector<Ref> pending{type}; !pending.empty();) {
    const Ref next = std::move(pending.back());
    pending.pop_back();
    if (slot_of(next) == from) slot_of(next) = to;
    const Ref subclasses = metaclass.call_method(subclasses_of, next.get());
    for (Py_ssize_t i = 0; subclasses && i < PyList_Size(subclasses.get()); ++i) {
      PyObject* subclass = PyList_GetItem(subclasses.get(), i);
      if (seen.insert(subclass).second) pending.push_back(Ref::share(subclass));
    }
  }
}

bool CallSlot::is_hooked(const Ref& type) const { return slot_of(type) == replacement_; }

}  // namespace layerprof::python
