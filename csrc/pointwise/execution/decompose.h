// A pass computed with PyTorch's own operators. This is what compilers and exporters trace, and
// what a device runs when it has no loop for the routine.
#pragma once

#include <myops/pointwise/execution/pass.h>

namespace myops::pointwise {

Tensors decompose(const Pass& pass, c10::Device device);

// Its two halves. The first gives results of the full shape, in the type computed in.
Tensors decompose_unsummed(const Pass& pass, c10::Device device);
at::Tensor summed_as_result(const Pass& pass, int result, at::Tensor values);

}  // namespace myops::pointwise
