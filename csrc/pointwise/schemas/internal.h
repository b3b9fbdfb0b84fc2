// myops::_evaluate, which carries any pass through the dispatcher, so that it can be traced,
// batched and sharded.
#pragma once

#include <ATen/core/stack.h>
#include <myops/pointwise/execution/pass.h>

namespace myops::pointwise {

// `tensors[i]` is the argument at `positions[i]`, and `numbers` has the others. `formula` is a
// Formula's key and `lineage` a Routine's. `like` has the results' specs.
inline constexpr const char* kEvaluateSchema =
    "_evaluate(Tensor[] tensors, int[] positions, float[] numbers, str formula, str lineage, "
    "int[] like, ScalarType dtype) -> Tensor[]";
inline constexpr int kEvaluateArguments = 7;

torch::jit::Stack pack(const Pass& pass);

// These refuse what does not fit the formula, since a stored program may hold anything.
Pass unpack(c10::ArrayRef<c10::IValue> packed);
void unpack_arguments(c10::ArrayRef<c10::IValue> tensors_positions_numbers, int count, Pass& pass);

Tensors call_evaluate(const Pass& pass);

// Replaces the last `count` values on the stack with the list of results.
void replace_with_list(torch::jit::Stack& stack, int count, const Tensors& results);

}  // namespace myops::pointwise
