#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct CELU {
  static constexpr auto signature = "celu(x; alpha=1)";
  static constexpr auto description =
      "x if x > 0, else alpha·expm1(x / alpha). A number `alpha` must not be 0.";
  static constexpr bool positional_inplace = true;
  static constexpr auto domain = "alpha != 0";
  static constexpr bool zero_absorbs = true;

  MYOPS_INLINE static auto apply(auto x, auto alpha) {
    return where(x > 0, x, alpha * expm1(x / alpha));
  }

  struct Slope {
    static constexpr auto domain = "alpha > 0";
    MYOPS_INLINE static auto apply(auto y, auto alpha) { return where(y > 0, 1, y / alpha + 1); }
  };
};

}  // namespace myops::activations
