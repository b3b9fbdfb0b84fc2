#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct SquaredReLU {
  static constexpr auto signature = "squared_relu(x)";
  static constexpr auto description = "max(x, 0)².";

  MYOPS_INLINE static auto apply(auto x) { return square(relu(x)); }
};

}  // namespace myops::activations
