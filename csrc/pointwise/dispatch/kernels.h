// The boxed kernels that all operators share, one for each dispatch key.
#pragma once

#include <myops/pointwise/dispatch/call.h>
#include <myops/pointwise/execution/compute.h>

namespace myops::pointwise {

using torch::jit::Stack;

// Of the public operators.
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
