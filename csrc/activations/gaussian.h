#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct Gaussian {
  static constexpr auto signature = "gaussian(x; mean=0, sigma=1)";
  static constexpr auto description =
      "exp(-(x - mean)² / (2 sigma²)). A number `sigma` must be positive.";
  static constexpr auto domain = "sigma > 0";
  static constexpr bool zero_absorbs = true;

  MYOPS_INLINE static auto apply(auto x, auto mean, auto sigma) {
    return bell(quick_divide(x - mean, sigma));
  }
};

}  // namespace myops::activations
