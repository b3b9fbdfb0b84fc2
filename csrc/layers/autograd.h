// The layers' kernel for the Autograd key.
#pragma once

#include <myops/layers/layer.h>

namespace myops::layers {

// With autocast off, since a layer chooses its own types.
at::Tensor compose(const LayerCall& call);

void autograd_kernel(const Layer& layer, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                     torch::jit::Stack& stack);

}  // namespace myops::layers
