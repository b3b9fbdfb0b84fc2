#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct SwiGLU {
  static constexpr auto signature = "swiglu(gate, up)";
  static constexpr auto description = "silu(gate)·up.";
  static constexpr bool zero_absorbs = true;

  MYOPS_INLINE static auto apply(auto gate, auto up) { return silu(gate) * up; }
};

}  // namespace myops::activations
