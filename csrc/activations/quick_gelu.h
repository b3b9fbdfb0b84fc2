#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct QuickGELU {
  static constexpr auto signature = "quick_gelu(x)";
  static constexpr auto description = "x·sigmoid(1.702 x).";
  static constexpr bool zero_absorbs = true;

  MYOPS_INLINE static auto apply(auto x) { return x * sigmoid(1.702 * x); }
};

}  // namespace myops::activations
