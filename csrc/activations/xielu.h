#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct XIELU {
  static constexpr auto signature = "xielu(x; alpha_p, alpha_n, beta=0.5, eps=-1e-6)";
  static constexpr auto description =
      "alpha_p·x² + beta·x if x > 0, else alpha_n·(expm1(min(x, eps)) - x) + beta·x.";
  static constexpr auto initial = "alpha_p=0.8, alpha_n=0.8";
  static constexpr bool zero_absorbs = true;

  MYOPS_INLINE static auto apply(auto x, auto alpha_p, auto alpha_n, auto beta, auto eps) {
    const auto negative = alpha_n * (expm1(minimum(x, eps)) - x) + beta * x;
    // Below -40 expm1 is -1, and collecting the terms in x avoids inf - inf.
    const auto far_negative = (beta - alpha_n) * x - alpha_n;
    return where(x > 0, (alpha_p * x + beta) * x, where(x < -40, far_negative, negative));
  }
};

}  // namespace myops::activations
