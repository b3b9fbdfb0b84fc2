#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct DyT {
  static constexpr auto signature = "dyt(x; alpha, weight=1, bias=0)";
  static constexpr auto description = "weight·tanh(alpha·x) + bias.";
  static constexpr auto initial = "alpha=0.5";
  static constexpr bool zero_absorbs = true;

  MYOPS_INLINE static auto apply(auto x, auto alpha, auto weight, auto bias) {
    return weight * tanh(alpha * x) + bias;
  }
};

}  // namespace myops::activations
