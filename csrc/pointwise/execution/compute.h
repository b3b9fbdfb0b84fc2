// Computes passes, below autograd.
#pragma once

#include <myops/pointwise/execution/pass.h>

namespace myops::pointwise {

enum class Target : uint8_t { cpu, cuda, meta, decomposed };

// The device of the pass's tensors. A 0-dim CPU tensor may join any other.
c10::Device common_device(const Pass& pass);

// Each result goes into its entry of `into`, if that is defined. It must have the result's shape.
Tensors compute(Target target, const Pass& pass, at::TensorList into = {});

// With PyTorch's own operators, and in the type computed in. This is what compilers and exporters
// trace, and what a device runs when it has no loop for the routine.
Tensors decompose(const Pass& pass, c10::Device device);

}  // namespace myops::pointwise
