// What every CUDA body does with a pack once it is loaded.
#pragma once

#include <myops/pointwise/cuda/table.h>
#include <myops/pointwise/program.h>
#include <myops/runtime/threads.h>

namespace myops::pointwise::cuda {

// One pack's results, from its sources.
template <class Program, class V>
MYOPS_INLINE void compute(const V* in, V* out) {
  Program::evaluate(in, out);
  V sum = out[0];
  MYOPS_UNROLL
  for (int r = 1; r < Program::kResults; ++r) sum = sum + out[r];
  if (Program::is_spoilt(sum)) [[unlikely]] {
    Program::template repair<math::Vec<typename V::Element, 1>>(in, out);
  }
  if constexpr (Program::kScaled) {
    MYOPS_UNROLL
    for (int r = 0; r < Program::kResults; ++r) out[r] = out[r] * in[Program::kArguments];
  }
}

// Stores a thread's partial sum of a result that is summed along axis 0. `row` is where those of
// its other places begin.
template <class T>
MYOPS_INLINE void store_partial_sum(T sum, T* row, int64_t column, bool by_warp) {
  if (by_warp) {
    store_sum_of_warp(sum, static_cast<int>(column % kWarp), row + column / kWarp);
  } else {
    row[column] = sum;
  }
}

}  // namespace myops::pointwise::cuda
