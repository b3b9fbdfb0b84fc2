#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct Add {
  static constexpr auto signature = "add(a, b; alpha=1)";
  static constexpr auto description =
      "a + alpha·b. Integer and complex tensors give what `torch.add` gives.";
  static constexpr auto builtin = "aten::add";

  MYOPS_INLINE static auto apply(auto a, auto b, auto alpha) { return a + alpha * b; }
};

}  // namespace myops::activations
