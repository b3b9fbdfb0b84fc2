// A user's formula, as it was written for the first release. Stored programs name it.
#pragma once

#include <myops/formula/formula.h>

struct Bump {
  static constexpr auto signature = "bump(x; width=1)";
  static constexpr auto domain = "width > 0";
  static constexpr bool zero_absorbs = true;

  MYOPS_INLINE static auto apply(auto x, auto width) {
    const auto z = x / width;
    return (1 - square(z)) * bell(z);
  }
};
