#include "collectors/injected/python/tensors.h"

#include <algorithm>
#include <bit>

#include "collectors/recording/writer/schedule.h"

namespace layerprof::python {
namespace {

// While an Unobserved exists, querying a tensor runs none of the user's code, such as __torch_function__.
class Unobserved {
 public:
  explicit Unobserved(const LayerClasses& framework)
      : context_(framework.unobserved.is_none() ? Ref() : framework.unobserved.call()) {
    static const Name enter("__enter__");
    context_.call_method(enter);
  }
  Unobserved(const Unobserved&) = delete;
  Unobserved& operator=(const Unobserved&) = delete;
  ~Unobserved() {
    static const Name exit("__exit__");
    context_.call_method(exit, Py_None, Py_None, Py_None);
  }

 private:
  Ref context_;
};

bool (*view_of_impl)(const void*, recording::TensorView*) = nullptr;

// Returns which word of a tensor's Python object points to its TensorImpl, or 0 if none of the first words does. That
// differs between versions of torch.
std::size_t find_impl_word(const LayerClasses& framework, const Ref& tensor) {
  static const Name address_name("_cdata");
  constexpr std::size_t header_words = sizeof(PyObject) / sizeof(void*);
  const Unobserved unobserved(framework);
  const auto address = tensor.field(address_name).integer();
  for (const std::size_t word : {header_words, header_words + 1}) {
    if (reinterpret_cast<const std::intptr_t*>(tensor.get())[word] == address) return word;
  }
  return 0;
}

// Only PyTorch's description of its tensors has strides. A subclass may override what Python sees of a tensor.
std::optional<recording::TensorView> plain_view_of(const LayerClasses& framework, const TensorClass& type,
                                                   PyObject* tensor) {
  const auto* own_type = reinterpret_cast<PyObject*>(Py_TYPE(tensor));
  if (!view_of_impl || type.strides.is_none() || (own_type != type.type.get() && own_type != type.parameter_type.get()))
    return std::nullopt;
  static std::optional<std::size_t> word;
  if (!word) word = find_impl_word(framework, Ref::share(tensor));
  const void* impl = *word == 0 ? nullptr : reinterpret_cast<const void* const*>(tensor)[*word];
  recording::TensorView view;
  return impl && view_of_impl(impl, &view) ? std::optional(view) : std::nullopt;
}

Ref search(const LayerClasses& framework, PyObject* object, int& budget);

template <auto size_of, auto item_of>
Ref search_sequence(const LayerClasses& framework, PyObject* sequence, int& budget) {
  Ref found;
  for (Py_ssize_t i = 0; !found && budget > 0 && i < size_of(sequence); ++i) {
    found = search(framework, item_of(sequence, i), budget);
  }
  return found;
}

// `budget` bounds the search, because an argument may be a list of a million numbers, or may contain itself.
Ref search(const LayerClasses& framework, PyObject* object, int& budget) {
  if (!object || --budget < 0) return {};
  if (Ref tensor = Ref::share(object); framework.class_of(tensor) || framework.is_symbol(tensor)) return tensor;
  if (PyTuple_Check(object)) return search_sequence<PyTuple_Size, PyTuple_GetItem>(framework, object, budget);
  if (PyList_Check(object)) return search_sequence<PyList_Size, PyList_GetItem>(framework, object, budget);
  Ref found;
  if (PyDict_Check(object)) {
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; !found && budget > 0 && PyDict_Next(object, &position, nullptr, &value) != 0;) {
      found = search(framework, value, budget);
    }
  } else {
    // Tokenizers return a collections.UserDict, which keeps its items in `data`.
    static const Name fields("__dict__");
    static const Name data("data");
    if (const Ref wrapped = Ref::share(object).field(fields).item(data); wrapped && PyDict_Check(wrapped.get())) {
      found = search(framework, wrapped.get(), budget);
    }
  }
  return found;
}

std::optional<Shape> to_sizes(const Ref& sequence) {
  if (!sequence || !(PyTuple_Check(sequence.get()) || PyList_Check(sequence.get()))) return std::nullopt;
  Shape sizes;
  for (const Ref& element : sequence.elements()) {
    const auto size = element.integer();
    if (!size || *size < 0) return std::nullopt;
    sizes.push_back(*size);
  }
  return sizes;
}

DType dtype_in(const LayerClasses& framework, const TensorClass& type, const Ref& tensor) {
  const Ref key = type.dtype.call(tensor);
  return dtype_named(key ? framework.dtype_names.item(key.get()).text() : "");
}

// Only PyTorch's tensors have these flags. For other frameworks, the recorded GPU work shows where a layer ran.
Device device_of(const Ref& tensor) {
  static const std::array flags{std::pair{Name("is_cpu"), Device::cpu}, std::pair{Name("is_cuda"), Device::gpu},
                                std::pair{Name("is_meta"), Device::meta}};
  for (const auto& [flag, device] : flags) {
    if (tensor.field(flag).get() == Py_True) return device;
  }
  return Device::other;
}

void add_to_hash(const LayerClasses& framework, const Ref& object, std::uint64_t& hash, int& budget) {
  const auto add = [&](std::int64_t number) { hash = recording::mix_bits(hash + number); };
  if (!object || --budget < 0) return;
  PyObject* given = object.get();
  if (const TensorClass* type = framework.class_of(object)) {
    if (const auto view = plain_view_of(framework, *type, given)) {
      std::for_each_n(view->sizes, view->rank, add);
      return;
    }
    const Unobserved unobserved(framework);
    std::ranges::for_each(to_sizes(type->shape.call(object)).value_or(Shape{}), add);
  } else if (PyTuple_Check(given) || PyList_Check(given)) {
    const bool is_list = PyList_Check(given);
    const auto size = is_list ? PyList_Size(given) : PyTuple_Size(given);
    add(size);
    for (Py_ssize_t at = 0; at < size && budget > 0; ++at) {
      const Ref item = Ref::share(is_list ? PyList_GetItem(given, at) : PyTuple_GetItem(given, at));
      add_to_hash(framework, item, hash, budget);
    }
  } else if (PyDict_Check(given)) {
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; budget > 0 && PyDict_Next(given, &position, nullptr, &value) != 0;)
      add_to_hash(framework, Ref::share(value), hash, budget);
  } else {
    add(object.integer().value_or(object.is_none() ? -1 : -2));
  }
}

class Fingerprint {
 public:
  explicit Fingerprint(const LayerClasses& framework) : framework_(framework) {}

  // Returns false for an object that is not simple, and for too many objects.
  bool add(PyObject* object) {
    const PyTypeObject* type = Py_TYPE(object);
    mix(reinterpret_cast<std::uintptr_t>(type));
    if (--budget_ < 0) return false;
    if (const auto view = plain_view_of(framework_, framework_.tensors.front(), object)) {
      mix(static_cast<std::uint64_t>(view->dtype) << 8U | static_cast<std::uint64_t>(view->device));
      for (std::size_t at = 0; at < view->rank; ++at) mix(view->sizes[at], view->strides[at]);
      return true;
    }
    if (type == &PyTuple_Type) return add_items<PyTuple_GetItem>(object);
    if (type == &PyList_Type) return add_items<PyList_GetItem>(object);
    if (type == &PyDict_Type) return add_entries(object);
    if (type == &PyLong_Type || type == &PyBool_Type) mix(Ref::share(object).integer().value_or(0));
    return type == &PyLong_Type || type == &PyBool_Type || object == Py_None || type == &PyFloat_Type ||
           type == &PyUnicode_Type;
  }

  std::uint64_t hash() const { return hash_ | 1U; }

 private:
  template <typename... Numbers>
  void mix(Numbers... numbers) {
    constexpr std::uint64_t multiplier = 0x9E3779B97F4A7C15;
    ((hash_ = (std::rotl(hash_, 23) + static_cast<std::uint64_t>(numbers)) * multiplier), ...);
  }

  template <auto item_of>
  bool add_items(PyObject* sequence) {
    for (Py_ssize_t at = 0; at < Py_SIZE(sequence); ++at) {
      if (!add(item_of(sequence, at))) return false;
    }
    mix(Py_SIZE(sequence));
    return true;
  }

  // The names of keywords are interned, so their addresses tell them apart.
  bool add_entries(PyObject* dict) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value) != 0;) {
      mix(reinterpret_cast<std::uintptr_t>(key));
      if (!add(value)) return false;
    }
    return true;
  }

  const LayerClasses& framework_;
  std::uint64_t hash_ = 0;
  int budget_ = 24;
};

}  // namespace

[[gnu::hot]] std::uint64_t fingerprint_arguments(const LayerClasses& framework, PyObject* positional,
                                                 PyObject* keywords) {
  Fingerprint fingerprint(framework);
  return positional && fingerprint.add(positional) && (!keywords || fingerprint.add(keywords)) ? fingerprint.hash() : 0;
}

void view_plain_tensors(bool (*view)(const void* tensor, recording::TensorView* view)) { view_of_impl = view; }

std::uint64_t hash_arguments(const LayerClasses& framework, const Ref& positional, const Ref& keywords) {
  std::uint64_t hash = 0;
  for (const Ref* arguments : {&positional, &keywords}) {
    // The hash is computed on every step, so it covers only the first few objects.
    int budget = 24;
    add_to_hash(framework, *arguments, hash, budget);
  }
  return hash;
}

Ref find_tensor(const LayerClasses& framework, const Ref& object) {
  int budget = 256;
  return search(framework, object.get(), budget);
}

Ref find_input(const LayerClasses& framework, const Ref& positional, const Ref& keywords) {
  // These keywords take priority, because generate() may pass masks and positions first, and those grow with each
  // token.
  static const std::array main_keywords{Name("input_ids"), Name("pixel_values"), Name("input_features"),
                                        Name("decoder_input_ids"), Name("inputs_embeds")};
  if (Ref tensor = find_tensor(framework, positional)) return tensor;
  for (const auto& keyword : main_keywords) {
    if (Ref tensor = find_tensor(framework, keywords.item(keyword))) return tensor;
  }
  return find_tensor(framework, keywords);
}

void encode_tensor(const LayerClasses& framework, const Ref& tensor, recording::Encoder& out) {
  const TensorClass* type = framework.class_of(tensor);
  if (!type) return;
  if (const auto view = plain_view_of(framework, *type, tensor.get())) {
    out.tensor(view->dtype, view->device, Storage::strided, {view->sizes, view->rank}, {view->strides, view->rank});
    return;
  }
  const Unobserved unobserved(framework);
  const auto shape = to_sizes(type->shape.call(tensor));
  auto strides = to_sizes(type->strides.call(tensor)).value_or(Shape{});
  if (!shape || strides.size() != shape->size()) strides.clear();
  out.tensor(dtype_in(framework, *type, tensor), type->strides.is_none() ? Device::cpu : device_of(tensor),
             shape ? Storage::strided : Storage::unknown, shape.value_or(Shape{}), strides);
}

DType dtype_of(const LayerClasses& framework, const Ref& tensor) {
  const TensorClass* type = framework.class_of(tensor);
  if (!type) return DType::unknown;
  if (const auto view = plain_view_of(framework, *type, tensor.get())) return view->dtype;
  const Unobserved unobserved(framework);
  return dtype_in(framework, *type, tensor);
}

std::optional<ParameterCount> count_values(const LayerClasses& framework, const Ref& tensor) {
  static const Name item_size("itemsize");
  const TensorClass* type = framework.class_of(tensor);
  if (!type) return std::nullopt;
  const Unobserved unobserved(framework);
  const auto shape = to_sizes(type->shape.call(tensor));
  if (!shape) return std::nullopt;
  const auto elements = static_cast<std::int64_t>(Tensor{.shape = *shape}.elements());
  if (elements == 0 && tensor.type_name().starts_with("Uninitialized")) return std::nullopt;
  const DType dtype = dtype_in(framework, *type, tensor);
  const auto bytes = dtype == DType::unknown
                         ? elements * type->dtype.call(tensor).field(item_size).integer().value_or(1)
                         : static_cast<std::int64_t>(bytes_of(dtype, static_cast<double>(elements)));
  return ParameterCount{elements * (dtype == DType::float4x2 ? 2 : 1), bytes};
}

}  // namespace layerprof::python
