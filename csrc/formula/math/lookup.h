// Methods for floats on processors that hold a table of 32 in registers.
#pragma once

#include <myops/formula/math/polynomials.h>
#include <myops/formula/math/tables.h>

namespace myops::inline MYOPS_ISA::math {

template <class V>
inline constexpr bool kUsesTables = instructions::kHasTables && kSingle<V>;

template <class V, int kSize>
MYOPS_INLINE V look_up(const float (&table)[kSize], typename V::Bits index) {
  if constexpr (IsTwin<V>) {
    return {look_up<decltype(V::low)>(table, index.low),
            look_up<decltype(V::low)>(table, index.high)};
  } else {
    return V::of(instructions::look_up(table, index.lanes));
  }
}

// A function of a, as the one of 16 polynomials that the lowest bits of `index` choose.
template <class V, int kRows>
MYOPS_INLINE V piecewise(const float (&pieces)[kRows][16], typename V::Bits index, V a) {
  const V r = a - look_up<V>(pieces[0], index);
  V y = look_up<V>(pieces[kRows - 1], index);
  MYOPS_UNROLL
  for (int row = kRows - 2; row > 0; --row) y = mul_add(y, r, look_up<V>(pieces[row], index));
  return y;
}

// Adding this rounds to a multiple of 1/32, and leaves the number of 32nds in the low bits.
inline constexpr double kRounderTo32nds = 1.5 * 0x1p18;

struct ScaleUnlessLess {
  MYOPS_INLINE static auto of(auto y, auto n, auto a, auto b) {
    return instructions::scale_unless_less(y, n, a, b);
  }
};

// 2^n (1 + r p), where `rounded` is n + kRounderTo32nds; or 0 where a < b. Row 1 gives 1.5 times
// it.
template <int kRow = 0, class V>
MYOPS_INLINE V scale_by_table(V rounded, V r, V p, V a, V b) {
  const V power = look_up<V>(kPowersOfTwo[kRow], bits_of(rounded));
  return on_registers<ScaleUnlessLess>(mul_add(power * r, p, power), rounded - kRounderTo32nds, a,
                                       b);
}

}  // namespace myops::inline MYOPS_ISA::math
