// A call of a public operator, read from the dispatcher's stack and checked.
#pragma once

#include <c10/util/FunctionRef.h>
#include <myops/pointwise/execution/compute.h>
#include <myops/pointwise/schemas/operator.h>

namespace myops::pointwise {

// The pass that gives a formula's value. `value_at(i)` is a tensor, a number or None for each name
// in its signature. Checks the types, the numbers and the formula's rules for shapes. Broadcasting
// and devices are checked where they are first needed.
Pass value_pass(FormulaPointer given, c10::function_ref<const c10::IValue&(int)> value_at);

// Integer and complex tensors, with number parameters, go to the formula's ATen builtin.
bool goes_to_builtin(const Pass& pass);

struct OperatorCall {
  OperatorCall(const Overload& overload, const torch::jit::Stack& stack);

  const Overload& overload;
  Pass pass;
  at::Tensor destination;  // `self` or `out`, for the forms that write.
};

// The result of the same call in the functional form, through the dispatcher. With `protect`, it
// reads a copy of the destination, which autograd can then save.
at::Tensor call_functional(const OperatorCall& call, const torch::jit::Stack& stack,
                           bool protect = false);

// Checks where a call is to write, and resizes an `out`. Returns whether a loop may write there
// while it reads.
bool prepare_destination(const OperatorCall& call);

using torch::jit::Stack;

// The boxed kernels that all public operators share.
void target_kernel(Target target, const Overload& overload, Stack& stack);
void autograd_kernel(const Overload& overload, c10::DispatchKeySet keys, Stack& stack);

// Of the forms that write. Both call the functional form; the second is for vmap.
void functionalize_kernel(const Overload& overload, c10::DispatchKeySet keys, Stack& stack);
void copying_kernel(const Overload& overload, c10::DispatchKeySet keys, Stack& stack);

// Of myops::_evaluate.
void evaluate_kernel(Target target, Stack& stack);
void evaluate_autograd_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                              Stack* stack);
void evaluate_batched_kernel(const c10::OperatorHandle& op, Stack* stack);

}  // namespace myops::pointwise
