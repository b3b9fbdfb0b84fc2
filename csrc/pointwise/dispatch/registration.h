// Declares operators to the dispatcher and attaches their kernels. The catalogue and users'
// operators go through the same two functions.
#pragma once

#include <myops/pointwise/schemas/operator.h>
#include <torch/library.h>

// The dispatch keys that have kernels.
// clang-format off
#define MYOPS_FOR_EACH_DISPATCH_KEY(X)                                               \
  X(CPU) X(CUDA) X(Meta) X(CompositeExplicitAutograd) X(Autograd) X(ADInplaceOrView) \
  X(Functionalize) X(FuncTorchBatched) X(Batched)
// clang-format on

namespace myops::pointwise {

void declare(torch::Library& library, const Operator& op);
void attach(torch::Library& library, c10::DispatchKey key, const Operator& op);

// The same for myops::_evaluate, which serves every operator.
void attach_internal(torch::Library& library, c10::DispatchKey key);

}  // namespace myops::pointwise
