// Describes a framework's tensors through their Python objects, so that layers have shapes even without the compiled
// probe. The caller must hold the GIL.
#pragma once

#include "collectors/injected/python/layer_classes.h"

#include "collectors/recording/format/encoder.h"

namespace layerprof::python {

// Lets the functions below read a plain torch.Tensor or Parameter directly, which is several times faster. `view` is
// ProbeSwitch::view.
void view_plain_tensors(bool (*view)(const void* tensor, recording::TensorView* view));

// Returns the first tensor or symbolic tensor in `object`, searching nested lists, tuples and dicts.
Ref find_tensor(const LayerClasses& framework, const Ref& object);
// Returns the input that identifies a call. That is the first positional tensor, or else the tensor of a well-known
// keyword such as `input_ids`, or else the first tensor among the keywords.
Ref find_input(const LayerClasses& framework, const Ref& positional, const Ref& keywords);

// Hashes the shapes, lengths and integers among a call's arguments, since any of them may change the call's work.
std::uint64_t hash_arguments(const LayerClasses& framework, const Ref& positional, const Ref& keywords);

// Hashes all that hash_arguments() and the encoding of the input depend on. Returns 0 unless the arguments are few and
// simple enough for that to be much quicker than those functions.
std::uint64_t fingerprint_arguments(const LayerClasses& framework, PyObject* positional, PyObject* keywords);

// Appends nothing if `tensor` is not a tensor of the framework.
void encode_tensor(const LayerClasses& framework, const Ref& tensor, recording::Encoder& out);

DType dtype_of(const LayerClasses& framework, const Ref& tensor);

struct ParameterCount {
  std::int64_t elements = 0;
  std::int64_t bytes = 0;
};

// Returns nothing if the object is not a tensor or has no size yet, as in a lazy module before its first call.
std::optional<ParameterCount> count_values(const LayerClasses& framework, const Ref& tensor);

}  // namespace layerprof::python
