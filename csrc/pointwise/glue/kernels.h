// The boxed kernels that all operators share, one for each dispatch key.
#pragma once

#include <myops/pointwise/glue/backend.h>
#include <myops/pointwise/glue/call.h>

namespace myops::pointwise {

using torch::jit::Stack;

// Of the public operators.
void backend_kernel(Backend backend, const Overload& overload, Stack& stack);
void autograd_kernel(const Overload& overload, c10::DispatchKeySet keys, Stack& stack);

// Of the forms that write. Both call the fresh form; the second is for vmap.
void functionalize_kernel(const Overload& overload, c10::DispatchKeySet keys, Stack& stack);
void copying_kernel(const Overload& overload, c10::DispatchKeySet keys, Stack& stack);

// Of myops::_derivative and myops::_gradients.
void derivative_kernel(Backend backend, Stack& stack);
void batched_derivative_kernel(Stack& stack);
void gradients_kernel(Backend backend, Stack& stack);
void derivative_autograd_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                Stack* stack);
void gradients_autograd_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                               Stack* stack);

// Checks where a call is to write, and resizes an `out`. Returns whether a kernel may write there
// while it reads.
bool prepare_destination(const Call& call);

}  // namespace myops::pointwise
