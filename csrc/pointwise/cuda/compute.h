// What every CUDA body does with a pack once it is loaded.
#pragma once

#include <myops/formula/real.h>
#include <myops/pointwise/cuda/arguments.h>
#include <myops/pointwise/routine_code.h>

namespace myops::pointwise::cuda {

// `rows` has that many elements of each source, and then of each result. See formula/repair.h.
template <class Code, class T>
MYOPS_COLD void repair(T* rows, int lanes) {
  using Scalar = math::Vec<T, 1>;
  for (const T* end = rows + lanes; rows != end; ++rows) {
    arithmetic::Real<Scalar, /*kSubnormals=*/true> in[Code::kSources], again[Code::kResults];
    for (int i = 0; i < Code::kSources; ++i) in[i] = Scalar::load(rows + i * lanes);
    Code::compute_carefully(in, again);
    for (int r = 0; r < Code::kResults; ++r) {
      T* const result = rows + (Code::kSources + r) * lanes;
      if (may_hold_non_finite(Scalar::load(result))) again[r].lanes.store(result);
    }
  }
}

// One pack's results, from its sources.
template <class Code, class V>
MYOPS_INLINE void compute(const V* in, V* out) {
  arithmetic::Real<V> results[Code::kResults];
  Code::compute(in, results);
  MYOPS_UNROLL
  for (int r = 0; r < Code::kResults; ++r) out[r] = results[r].lanes;
  if constexpr (Code::kRepairableOnCuda != formula::Repairable::none) {
    V sum = out[0];
    MYOPS_UNROLL
    for (int r = 1; r < Code::kResults; ++r) sum = sum + out[r];
    if (!arithmetic::may_need_repair<Code::kRepairableOnCuda>(sum)) [[likely]]
      return;
    // The cold call gets copies, so that these values can stay in registers.
    typename V::Element rows[Code::kOperands * V::kLanes];
    MYOPS_UNROLL
    for (int i = 0; i < Code::kOperands; ++i) {
      (i < Code::kSources ? in[i] : out[i - Code::kSources]).store(rows + i * V::kLanes);
    }
    repair<Code>(rows, V::kLanes);
    MYOPS_UNROLL
    for (int r = 0; r < Code::kResults; ++r)
      out[r] = V::load(rows + (Code::kSources + r) * V::kLanes);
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
