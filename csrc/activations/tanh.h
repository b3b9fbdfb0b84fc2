#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct Tanh {
  static constexpr auto signature = "tanh(x)";
  static constexpr auto description = "The hyperbolic tangent.";

  MYOPS_INLINE static auto apply(auto x) { return tanh(x); }

  struct Slope {
    MYOPS_INLINE static auto apply(auto y) { return (1 - y) * (1 + y); }
  };
};

}  // namespace myops::activations
