#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct ELU {
  static constexpr auto signature = "elu(x; alpha=1)";
  static constexpr auto description = "x if x > 0, else alpha·expm1(x).";
  static constexpr bool positional_inplace = true;

  MYOPS_INLINE static auto apply(auto x, auto alpha) { return where(x > 0, x, alpha * expm1(x)); }

  // Only with a positive alpha does the result's sign tell the input's.
  struct Slope {
    static constexpr auto domain = "alpha > 0";
    MYOPS_INLINE static auto apply(auto y, auto alpha) { return where(y > 0, 1, y + alpha); }
  };
};

}  // namespace myops::activations
