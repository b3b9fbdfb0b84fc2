#pragma once

#include <myops/detection/rpn_inv_normalize/formula.h>

namespace myops::detection {

struct AccumulateInverseNormalize {
  static constexpr auto signature =
      "rpn_accumulate(out, deltas; k, m0, m1, m2, m3, s0, s1, s2, s3)";
  static constexpr int fused_orders = 0;

  MYOPS_INLINE static auto apply(auto out, auto... others) {
    return out + InverseNormalize::apply(others...);
  }
};

}  // namespace myops::detection
