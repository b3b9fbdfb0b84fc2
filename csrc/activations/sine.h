#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct Sine {
  static constexpr auto signature = "sine(x; omega=30)";
  static constexpr auto description = "sin(omega·x), SIREN's activation.";

  MYOPS_INLINE static auto apply(auto x, auto omega) { return sin(omega * x); }
};

}  // namespace myops::activations
