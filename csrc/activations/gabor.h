#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct Gabor {
  static constexpr auto signature = "gabor(u, v; omega=10, scale=10)";
  static constexpr auto description =
      "cos(omega·u)·exp(-(scale·v)²), WIRE's real-valued activation.";
  static constexpr bool zero_absorbs = true;

  MYOPS_INLINE static auto apply(auto u, auto v, auto omega, auto scale) {
    return cos(omega * u) * exp(-square(scale * v));
  }
};

}  // namespace myops::activations
