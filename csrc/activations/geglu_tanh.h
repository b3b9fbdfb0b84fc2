#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct GeGLUTanh {
  static constexpr auto signature = "geglu_tanh(gate, up)";
  static constexpr auto description = "gelu(gate)·up, with the tanh approximation of gelu.";
  static constexpr bool zero_absorbs = true;

  MYOPS_INLINE static auto apply(auto gate, auto up) { return gelu_tanh(gate) * up; }
};

}  // namespace myops::activations
