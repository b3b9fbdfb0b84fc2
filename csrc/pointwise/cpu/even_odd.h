// bfloat16 as its even elements in one register and its odd ones in the next, which takes half the
// instructions of converting them in order. No lane depends on another, so the order does not
// matter where all of a loop's operands have it.
#pragma once

#include <myops/runtime/convert.h>

namespace myops::inline MYOPS_ISA::loops {

// With AVX2 it would save nothing.
template <class V>
inline constexpr bool kHasEvenOdd = false;

#ifdef __AVX512DQ__
using FloatPair = math::Twin<math::Vec<float, 16>>;

template <>
inline constexpr bool kHasEvenOdd<math::Twin<FloatPair>> = true;

MYOPS_INLINE FloatPair load_even_odd_pair(const BFloat16* from) {
  const auto both = instructions::Register<uint32_t, 16>(_mm512_loadu_si512(from));
  return {math::Vec<float, 16>::of(__m512(both << 16)),
          math::Vec<float, 16>::of(__m512(both & 0xffff0000))};
}

MYOPS_INLINE void store_even_odd_pair(FloatPair x, BFloat16* to) {
  const auto even = math::narrow(x.low, BFloat16{}).to<uint32_t>();
  const auto odd = math::narrow(x.high, BFloat16{}).to<uint32_t>();
  _mm512_storeu_si512(to, __m512i((even | (odd << 16)).lanes));
}

// Rounds in 16-bit lanes. A NaN could carry into the sign, so there must be none.
MYOPS_INLINE void store_even_odd_pair_without_nan(FloatPair x, BFloat16* to) {
  struct Constants {
    instructions::Register<uint32_t, 16> swap_halves, one, half;
    __mmask64 low_bytes, high_bytes;
  };
  constexpr instructions::Register<uint32_t, 16> kLanes{0, 1, 2, 3, 0, 1, 2, 3,
                                                        0, 1, 2, 3, 0, 1, 2, 3};
  static constexpr Constants kConstants{kLanes * 0x04040404 + 0x01000302, kLanes * 0 + 0x10001,
                                        kLanes * 0 + 0x80008000, 0x3333333333333333,
                                        0xcccccccccccccccc};
  const Constants* constants = &kConstants;
  asm("" : "+r"(constants));  // Or GCC builds them at each step, on the busiest port.
  const auto swap = __m512i(constants->swap_halves);
  const auto one = __m512i(constants->one);

  const auto even = __m512i(x.low.lanes);
  const auto odd = __m512i(x.high.lanes);
  const __m512i high = _mm512_mask_shuffle_epi8(odd, constants->low_bytes, even, swap);
  const __m512i low = _mm512_mask_shuffle_epi8(even, constants->high_bytes, odd, swap);
  const __mmask32 rises = _mm512_cmpgt_epu16_mask(low | (high & one), __m512i(constants->half));
  _mm512_storeu_si512(to, _mm512_mask_add_epi16(high, rises, high, one));
}

template <class V>
MYOPS_INLINE V load_even_odd(const BFloat16* from) {
  return {load_even_odd_pair(from), load_even_odd_pair(from + V::kLanes / 2)};
}

// With `is_checked`, the caller knows that there is no NaN.
template <class V>
MYOPS_INLINE void store_even_odd(V x, BFloat16* to, bool is_checked) {
  if (is_checked || !may_hold_nan(x)) [[likely]] {
    store_even_odd_pair_without_nan(x.low, to);
    store_even_odd_pair_without_nan(x.high, to + V::kLanes / 2);
  } else {
    store_even_odd_pair(x.low, to);
    store_even_odd_pair(x.high, to + V::kLanes / 2);
  }
}
#endif

}  // namespace myops::inline MYOPS_ISA::loops
