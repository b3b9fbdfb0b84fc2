// The loads and stores of convert.h for several registers at once, where bfloat16 has quicker ways.
#pragma once

#include <myops/runtime/convert.h>

namespace myops::inline MYOPS_ISA::math {

// Parting the high and low halves first lets two registers be rounded at once, in 16-bit lanes. A
// NaN could carry into the sign, so there must be none.
template <int N>
MYOPS_INLINE void store_pair_without_nan(Vec<float, N> a, Vec<float, N> b, BFloat16* to) {
#ifdef __AVX512DQ__
  if constexpr (N == 16) {
    const instructions::Register<uint32_t, 16> pairs{0, 1, 2,  3,  4,  5,  6,  7,
                                                     8, 9, 10, 11, 12, 13, 14, 15};
    const auto half = [&](uint32_t which) MYOPS_INLINE_LAMBDA {
      return _mm512_permutex2var_epi16(
          __m512i(a.lanes), __m512i(pairs * 0x40004 + 0x20000 + which * 0x10001), __m512i(b.lanes));
    };
    const __m512i high = half(1);
    const __m512i one = _mm512_set1_epi16(1);
    const __mmask32 rises =
        _mm512_cmpgt_epu16_mask(half(0) | (high & one), _mm512_set1_epi16(INT16_MIN));
    _mm512_storeu_si512(to, _mm512_mask_add_epi16(high, rises, high, one));
    return;
  }
#endif
#ifdef __AVX2__
  if constexpr (N == 8) {
    const __m256i halves = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i first = _mm256_shuffle_epi8(__m256i(a.lanes), halves);
    const __m256i second = _mm256_shuffle_epi8(__m256i(b.lanes), halves);
    const __m256i high = _mm256_unpackhi_epi64(first, second);
    const __m256i bias = (high & _mm256_set1_epi16(1)) | _mm256_set1_epi16(0x7ffe);
    const __m256i carry =
        _mm256_srli_epi16(_mm256_avg_epu16(_mm256_unpacklo_epi64(first, second), bias), 15);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm256_permute4x64_epi64(_mm256_add_epi16(high, carry), 0xd8));
    return;
  }
#endif
  store_narrowed(a, to);
  store_narrowed(b, to + N);
}

template <class V, class Stored>
MYOPS_INLINE V load_block(const Stored* from) {
  if constexpr (IsTwin<V>) {
    using Half = decltype(V::low);
    return {load_block<Half>(from), load_block<Half>(from + Half::kLanes)};
  } else {
    return load_widened<V::kLanes>(from);
  }
}

template <bool kMayHoldNan, class V, class Stored>
MYOPS_INLINE void store_registers(V x, Stored* to) {
  if constexpr (!IsTwin<V>) {
    store_narrowed(x, to);
  } else if constexpr (!kMayHoldNan && !IsTwin<decltype(V::low)>) {
    store_pair_without_nan(x.low, x.high, to);
  } else {
    store_registers<kMayHoldNan>(x.low, to);
    store_registers<kMayHoldNan>(x.high, to + V::kLanes / 2);
  }
}

#ifdef __AVX512DQ__
// Newer processors round a pair in one instruction. It flushes subnormal numbers and keeps the bits
// of a NaN, so with either of those this stores nothing and returns false.
MYOPS_INLINE bool store_by_instruction(Repeated<Vec<float, 16>, 4> x, BFloat16* to) {
  const auto odd_ones = [](Twin<Vec<float, 16>> pair) MYOPS_INLINE_LAMBDA {
    constexpr int kNanOrSubnormal = 0xa1;
    return _mm512_kor(_mm512_fpclass_ps_mask(pair.low.lanes, kNanOrSubnormal),
                      _mm512_fpclass_ps_mask(pair.high.lanes, kNanOrSubnormal));
  };
  if (!__builtin_cpu_supports("avx512bf16") ||
      _mm512_kortestz(odd_ones(x.low), odd_ones(x.high)) == 0) {
    return false;
  }
  const auto store = [](Twin<Vec<float, 16>> pair, BFloat16* at) MYOPS_INLINE_LAMBDA {
    __m512i both;
    asm volatile("vcvtne2ps2bf16 %1, %2, %0"
                 : "=v"(both)
                 : "v"(pair.low.lanes), "v"(pair.high.lanes));
    _mm512_storeu_si512(at, both);
  };
  store(x.low, to);
  store(x.high, to + 32);
  return true;
}
#endif

// With `is_checked`, the caller knows that there is no NaN.
template <class V, class Stored>
MYOPS_INLINE void store_block(V x, Stored* to, [[maybe_unused]] bool is_checked = false) {
#ifdef __AVX2__
  if constexpr (std::is_same_v<Stored, BFloat16> && IsTwin<V>) {
    if constexpr (requires { store_by_instruction(x, to); }) {
      if (store_by_instruction(x, to)) return;
    }
    if (is_checked || !may_hold_nan(x)) [[likely]] {
      store_registers<false>(x, to);
      return;
    }
  }
#endif
  store_registers<true>(x, to);
}

}  // namespace myops::inline MYOPS_ISA::math
