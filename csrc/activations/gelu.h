#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct GELU {
  static constexpr auto signature = "gelu(x)";
  static constexpr auto description = "x·Φ(x), where Φ is the normal distribution function.";
  static constexpr bool zero_absorbs = true;

  MYOPS_INLINE static auto apply(auto x) { return gelu(x); }
};

}  // namespace myops::activations
