#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct SiLU {
  static constexpr auto signature = "silu(x)";
  static constexpr auto description = "x·sigmoid(x).";
  static constexpr bool positional_inplace = true;
  static constexpr bool zero_absorbs = true;

  MYOPS_INLINE static auto apply(auto x) { return silu(x); }
};

}  // namespace myops::activations
