// Declares operators to the dispatcher and attaches their kernels. The catalogue and users'
// operators go through the same two functions.
#pragma once

#include <myops/pointwise/glue/operator.h>
#include <torch/library.h>

namespace myops::pointwise {

void declare(torch::Library& library, const Operator& op);
void attach(torch::Library& library, c10::DispatchKey key, const Operator& op);

// The same for myops::_derivative and myops::_gradients, which serve every operator.
void declare_internal(torch::Library& library);
void attach_internal(torch::Library& library, c10::DispatchKey key);

}  // namespace myops::pointwise
