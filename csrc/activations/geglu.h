#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct GeGLU {
  static constexpr auto signature = "geglu(gate, up)";
  static constexpr auto description = "gelu(gate)·up.";
  static constexpr bool zero_absorbs = true;

  MYOPS_INLINE static auto apply(auto gate, auto up) { return gelu(gate) * up; }
};

}  // namespace myops::activations
