// A pass computed with PyTorch's own operators. This is what compilers and exporters trace, and
// what a device runs when it has no loop for the routine.
#pragma once

#include <myops/pointwise/execution/pass.h>

namespace myops::pointwise {

Tensors decompose(const Pass& pass, c10::Device device);

// Sums and converts values of the full shape to what `pass.like` asks of that result.
at::Tensor shaped_as_result(const Pass& pass, int result, at::Tensor values);

}  // namespace myops::pointwise
