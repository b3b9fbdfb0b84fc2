// rpn_inv_normalize as formulas. `k` is a tensor of each channel's number.
#pragma once

#include <myops/formula/formula.h>

namespace myops::detection {

struct InverseNormalize {
  static constexpr auto signature = "rpn_inv_normalize(deltas; k, m0, m1, m2, m3, s0, s1, s2, s3)";
  static constexpr int fused_orders = 0;

  static auto pick(auto channel, auto first, auto second, auto third, auto fourth) {
    const auto k = channel - 4 * floor(0.25 * channel);
    return where(k < 2, where(k < 1, first, second), where(k < 3, third, fourth));
  }

  template <class N>
  static auto apply(N deltas, N k, N m0, N m1, N m2, N m3, N s0, N s1, N s2, N s3) {
    return deltas * pick(k, s0, s1, s2, s3) + pick(k, m0, m1, m2, m3);
  }
};

struct AccumulateInverseNormalize {
  static constexpr auto signature =
      "rpn_accumulate(out, deltas; k, m0, m1, m2, m3, s0, s1, s2, s3)";
  static constexpr int fused_orders = 0;

  static auto apply(auto out, auto... others) { return out + InverseNormalize::apply(others...); }
};

}  // namespace myops::detection
