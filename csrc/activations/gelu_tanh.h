#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct GELUTanh {
  static constexpr auto signature = "gelu_tanh(x)";
  static constexpr auto description = "The tanh approximation of gelu.";
  static constexpr bool zero_absorbs = true;

  MYOPS_INLINE static auto apply(auto x) { return gelu_tanh(x); }
};

}  // namespace myops::activations
