// Runs a pass that has no prebuilt CUDA kernel with one that is compiled on first use.
#pragma once

#include <myops/pointwise/execution/layout.h>

namespace myops::pointwise {

// Returns each result with the full shape, or nothing if the decomposition must serve. It may write
// a result straight into its entry of `destinations`, and return that.
Tensors run_jit(const Pass& pass, const Layout<int64_t>& layout, const Tensors& destinations,
                c10::Device device);

}  // namespace myops::pointwise
