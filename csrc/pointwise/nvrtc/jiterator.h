// ATen's jiterator, which compiles a function with NVRTC, caches it, and runs it over tensors.
#pragma once

#include <ATen/core/Tensor.h>
#include <myops/formula/compiler.h>

namespace myops::pointwise::nvrtc {

inline constexpr int kMostJiteratorTensors = 8;  // Of inputs, and of results.

using Jiterator = c10::SmallVector<at::Tensor>(const std::string& source, const std::string& name,
                                               int results,
                                               const c10::SmallVector<at::Tensor>& inputs,
                                               const c10::SmallVector<at::Scalar>& numbers,
                                               bool returns_by_reference);

// Null if there is none for this device.
MYOPS_API Jiterator* jiterator_for(c10::Device device);

// Gives the CPU one, so that tests can run all that leads up to it.
MYOPS_API void set_jiterator_of_cpu(Jiterator* jiterator);

}  // namespace myops::pointwise::nvrtc
