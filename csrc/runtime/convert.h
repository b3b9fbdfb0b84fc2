// Loads and stores that convert between a stored type and lanes of its compute type. Narrowing
// rounds to the nearest, ties to even.
#pragma once

#include <myops/formula/element.h>
#include <myops/formula/math/basics.h>

namespace myops::inline MYOPS_ISA::math {

template <int N>
MYOPS_INLINE Vec<float, N> widen(Vec<uint16_t, N> stored, BFloat16 /*type*/) {
#ifdef __AVX2__
  if constexpr (N == 8) {
    const instructions::Register<uint32_t, 8> lanes{0, 1, 2, 3, 4, 5, 6, 7};
    return Vec<float, N>::of(
        __m256(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(__m128i(stored.lanes)),
                                   __m256i(lanes * 0x2020000 + 0x1008080))));
  }
#endif
#ifdef __AVX512DQ__
  if constexpr (N == 16) {
    const instructions::Register<uint32_t, 16> places{0, 1, 2,  3,  4,  5,  6,  7,
                                                      8, 9, 10, 11, 12, 13, 14, 15};
    return Vec<float, N>::of(__m512(_mm512_maskz_permutexvar_epi16(
        0xaaaaaaaa, __m512i(places << 16), _mm512_castsi256_si512(__m256i(stored.lanes)))));
  }
#endif
  return Vec<float, N>::from_bits(stored.template to<uint32_t>() << 16);
}

template <int N>
MYOPS_INLINE Vec<uint16_t, N> narrow(Vec<float, N> x, BFloat16 /*type*/) {
#if __CUDA_ARCH__ >= 800
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x.lanes));
  return bits;
#else
  const auto bits = bits_of(x);
  const auto rounded = select(is_nan(x), 0x7fc0, (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
#ifdef __AVX2__
  if constexpr (N == 8) {
    const auto wide = __m256i(rounded.lanes);
    return Vec<uint16_t, N>::of(instructions::Register<uint16_t, N>(
        _mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1))));
  }
#endif
  return rounded.template to<uint16_t>();
#endif
}

// The portable forms make no subnormal float, so a flush-to-zero mode does not disturb them.
template <int N>
MYOPS_INLINE Vec<float, N> widen(Vec<uint16_t, N> stored, Float16 /*type*/) {
  using V = Vec<float, N>;
#ifdef __CUDA_ARCH__
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(stored.lanes));
  return V(x);
#else
#ifdef __F16C__
  if constexpr (N == 1) return V(_cvtsh_ss(stored.lanes));
  if constexpr (N == 8) return V::of(_mm256_cvtph_ps(__m128i(stored.lanes)));
#endif
#ifdef __AVX512DQ__
  if constexpr (N == 16) return V::of(_mm512_maskz_cvtph_ps(0xffff, __m256i(stored.lanes)));
#endif
  const auto bits = stored.template to<uint32_t>();
  const auto rebiased = ((bits & 0x7fff) << 13) + (112 << 23);
  const V normal = V::from_bits(rebiased);
  const V magnitude = select(normal < 0x1p-14, (normal + normal) - 0x1p-14,
                             select(normal < 0x1p16, normal, V::from_bits(rebiased | (255 << 23))));
  return flip_sign(magnitude, (bits & 0x8000) << 16);
#endif
}

template <int N>
MYOPS_INLINE Vec<uint16_t, N> narrow(Vec<float, N> x, Float16 /*type*/) {
  using Stored = Vec<uint16_t, N>;
#ifdef __CUDA_ARCH__
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x.lanes));
  return Stored(bits);
#else
#ifdef __F16C__
  if constexpr (N == 1) return Stored(_mm_cvtsi128_si32(_mm_cvtps_ph(_mm_set_ss(x.lanes), 0)));
  if constexpr (N == 8) {
    return Stored::of(typename Stored::Register(_mm256_cvtps_ph(x.lanes, 0)));
  }
#endif
#ifdef __AVX512DQ__
  if constexpr (N == 16) {
    return Stored::of(typename Stored::Register(_mm512_maskz_cvtps_ph(0xffff, x.lanes, 0)));
  }
#endif
  const auto magnitude = at_most(abs(x), 0x1p16);
  const auto bits = bits_of(magnitude);
  const auto normal = (bits - (112 << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
  const auto subnormal = bits_of(magnitude + 0.5) & 0x7ff;  // The sum rounds at 2^-24.
  const auto rounded = select(is_nan(x), ((bits >> 13) & 0x1ff) | 0x7e00,
                              select(magnitude < 0x1p-14, subnormal, normal));
  return Stored((rounded | (sign_bit(x) >> 16)).template to<uint16_t>());
#endif
}

template <int N, class Stored>
MYOPS_INLINE Vec<ComputeOf<Stored>, N> load_widened(const Stored* from) {
  if constexpr (std::is_floating_point_v<Stored>) {
    return Vec<Stored, N>::load(from);
  } else {
    return widen(Vec<uint16_t, N>::load(&from->bits), Stored{});
  }
}

template <int N, class Stored>
MYOPS_INLINE void store_narrowed(Vec<ComputeOf<Stored>, N> x, Stored* to) {
  if constexpr (std::is_floating_point_v<Stored>) {
    x.store(to);
  } else {
    narrow(x, Stored{}).store(&to->bits);
  }
}

}  // namespace myops::inline MYOPS_ISA::math
