#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct Snake {
  static constexpr auto signature = "snake(x; alpha, beta=alpha)";
  static constexpr auto description =
      "x + sin²(alpha·x) / (beta + 1e-9). Without `beta`, `alpha` serves as both.";
  static constexpr auto initial = "alpha=1";
  static constexpr int channel_dim = 1;

  MYOPS_INLINE static auto apply(auto x, auto alpha, auto beta) {
    return x + square(sin(alpha * x)) * reciprocal(beta + 1e-9);
  }
};

}  // namespace myops::activations
