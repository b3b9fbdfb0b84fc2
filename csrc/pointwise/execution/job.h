// Gathers a pass's tensors into a Plan, and runs it with a compiled loop or the evaluator.
#pragma once

#include <myops/pointwise/execution/layout.h>

namespace myops::pointwise {

// `results` are allocated, each in the pass's type or the one computed in. Returns false, having
// written nothing, if the device has no loop for it, or if there are more axes than a Plan holds.
bool run_fused(const Pass& pass, const Layout<int64_t>& layout, const Tensors& results,
               c10::Device device, bool with_cuda_loops);

}  // namespace myops::pointwise
