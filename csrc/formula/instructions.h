// The few operations that vector extensions cannot spell. Each has a portable form, lane by lane,
// and overloads for the registers that the compiler's flags allow.
#pragma once

#include <myops/formula/compiler.h>

#include <cmath>
#include <cstdint>
#include <type_traits>

#if defined(__CUDACC__)
#elif defined(__AVX2__)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace myops::inline MYOPS_ISA::instructions {

#if defined(__FMA__) || defined(__aarch64__) || defined(__CUDACC__)
inline constexpr bool kHasFma = true;
#else
inline constexpr bool kHasFma = false;
#endif

// Whether a table of 32 floats fits in two registers. The portable 16-lane build pretends so.
#if (defined(__AVX512DQ__) || defined(MYOPS_REGISTER_BYTES)) && !defined(__CUDACC__)
inline constexpr bool kHasTables = true;
#else
inline constexpr bool kHasTables = false;
#endif

template <class T, int N>
struct RegisterOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T>
struct RegisterOf<T, 1> {
  using type = T;
};
template <class T, int N>
using Register = typename RegisterOf<T, N>::type;

template <class R>
inline constexpr int kLanesOf = sizeof(R) / sizeof(R{}[0]);

MYOPS_INLINE float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
MYOPS_INLINE double fma(double a, double b, double c) { return ::fma(a, b, c); }
MYOPS_INLINE float sqrt(float x) { return ::sqrtf(x); }
MYOPS_INLINE double sqrt(double x) { return ::sqrt(x); }
MYOPS_INLINE bool any(bool mask) { return mask; }

template <class R>
MYOPS_INLINE R fma(R a, R b, R c) {
  for (int i = 0; i < kLanesOf<R>; ++i) a[i] = fma(a[i], b[i], c[i]);
  return a;
}

template <class R>
MYOPS_INLINE R sqrt(R x) {
  for (int i = 0; i < kLanesOf<R>; ++i) x[i] = sqrt(x[i]);
  return x;
}

template <class R>
MYOPS_INLINE auto either_is_nan(R a, R b) {
  return (a != a) | (b != b);  // NOLINT(misc-redundant-expression)
}

// Each gives NaN if b is NaN. What a NaN in a gives is left open.
template <class R>
MYOPS_INLINE R lesser(R a, R b) {
  return a < b ? a : b;
}
template <class R>
MYOPS_INLINE R greater(R a, R b) {
  return a > b ? a : b;
}

// Each lane's entry of a table of 16 or 32, by the lowest bits of its index.
template <int kSize>
MYOPS_INLINE float look_up(const float (&table)[kSize], uint32_t index) {
  return table[index % kSize];
}

template <int kSize, class R>
MYOPS_INLINE auto look_up(const float (&table)[kSize], R index) {
  Register<float, kLanesOf<R>> found{};
  for (int i = 0; i < kLanesOf<R>; ++i) found[i] = look_up(table, index[i]);
  return found;
}

// y * 2^floor(n), or 0 where a < b.
MYOPS_INLINE float scale_unless_less(float y, float n, float a, float b) {
  return a < b ? 0 : static_cast<float>(y * ::exp2(static_cast<double>(::floorf(n))));
}

template <class R>
MYOPS_INLINE R scale_unless_less(R y, R n, R a, R b) {
  for (int i = 0; i < kLanesOf<R>; ++i) y[i] = scale_unless_less(y[i], n[i], a[i], b[i]);
  return y;
}

#if defined(__CUDACC__)
#if __CUDA_ARCH__ >= 800
MYOPS_INLINE float lesser(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
MYOPS_INLINE float greater(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif
#elif defined(__SSE2__)
MYOPS_INLINE Register<float, 4> sqrt(Register<float, 4> x) { return _mm_sqrt_ps(x); }
MYOPS_INLINE Register<double, 2> sqrt(Register<double, 2> x) { return _mm_sqrt_pd(x); }
MYOPS_INLINE bool any(Register<int32_t, 4> mask) { return _mm_movemask_ps(__m128(mask)) != 0; }
MYOPS_INLINE bool any(Register<int64_t, 2> mask) { return _mm_movemask_pd(__m128d(mask)) != 0; }
#ifdef __AVX2__
MYOPS_INLINE Register<float, 8> fma(Register<float, 8> a, Register<float, 8> b,
                                    Register<float, 8> c) {
  return _mm256_fmadd_ps(a, b, c);
}
MYOPS_INLINE Register<double, 4> fma(Register<double, 4> a, Register<double, 4> b,
                                     Register<double, 4> c) {
  return _mm256_fmadd_pd(a, b, c);
}
// With a constant operand, GCC 12 would compare and blend.
MYOPS_INLINE Register<float, 8> lesser(Register<float, 8> a, Register<float, 8> b) {
  return _mm256_min_ps(a, b);
}
MYOPS_INLINE Register<float, 8> greater(Register<float, 8> a, Register<float, 8> b) {
  return _mm256_max_ps(a, b);
}
MYOPS_INLINE Register<float, 8> sqrt(Register<float, 8> x) { return _mm256_sqrt_ps(x); }
MYOPS_INLINE Register<double, 4> sqrt(Register<double, 4> x) { return _mm256_sqrt_pd(x); }
MYOPS_INLINE Register<int32_t, 8> either_is_nan(Register<float, 8> a, Register<float, 8> b) {
  return Register<int32_t, 8>(_mm256_cmp_ps(a, b, _CMP_UNORD_Q));
}
MYOPS_INLINE bool any(Register<int32_t, 8> mask) { return _mm256_movemask_ps(__m256(mask)) != 0; }
MYOPS_INLINE bool any(Register<int64_t, 4> mask) { return _mm256_movemask_pd(__m256d(mask)) != 0; }
#endif
#ifdef __AVX512DQ__
MYOPS_INLINE Register<float, 16> fma(Register<float, 16> a, Register<float, 16> b,
                                     Register<float, 16> c) {
  return _mm512_fmadd_ps(a, b, c);
}
MYOPS_INLINE Register<double, 8> fma(Register<double, 8> a, Register<double, 8> b,
                                     Register<double, 8> c) {
  return _mm512_fmadd_pd(a, b, c);
}
// The unmasked forms trip GCC 12's warning about uninitialised values.
MYOPS_INLINE Register<float, 16> sqrt(Register<float, 16> x) {
  return _mm512_maskz_sqrt_ps(0xffff, x);
}
MYOPS_INLINE Register<float, 16> lesser(Register<float, 16> a, Register<float, 16> b) {
  return _mm512_maskz_min_ps(0xffff, a, b);
}
MYOPS_INLINE Register<float, 16> greater(Register<float, 16> a, Register<float, 16> b) {
  return _mm512_maskz_max_ps(0xffff, a, b);
}
MYOPS_INLINE Register<double, 8> sqrt(Register<double, 8> x) {
  return _mm512_maskz_sqrt_pd(0xff, x);
}
MYOPS_INLINE Register<int32_t, 16> either_is_nan(Register<float, 16> a, Register<float, 16> b) {
  return Register<int32_t, 16>(_mm512_movm_epi32(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q)));
}
MYOPS_INLINE Register<float, 16> look_up(const float (&table)[16], Register<uint32_t, 16> index) {
  return _mm512_maskz_permutexvar_ps(0xffff, __m512i(index), _mm512_load_ps(table));
}
MYOPS_INLINE Register<float, 16> look_up(const float (&table)[32], Register<uint32_t, 16> index) {
  return _mm512_permutex2var_ps(_mm512_load_ps(table), __m512i(index), _mm512_load_ps(table + 16));
}
// A lane that is masked off makes no subnormal number, which would be slow.
MYOPS_INLINE Register<float, 16> scale_unless_less(Register<float, 16> y, Register<float, 16> n,
                                                   Register<float, 16> a, Register<float, 16> b) {
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(a, b, _CMP_NLT_UQ), y, n);
}
MYOPS_INLINE bool any(Register<int32_t, 16> mask) {
  return _mm512_movepi32_mask(__m512i(mask)) != 0;
}
MYOPS_INLINE bool any(Register<int64_t, 8> mask) {
  return _mm512_movepi64_mask(__m512i(mask)) != 0;
}
#endif
#elif defined(__aarch64__)
MYOPS_INLINE Register<float, 4> fma(Register<float, 4> a, Register<float, 4> b,
                                    Register<float, 4> c) {
  return vfmaq_f32(c, a, b);
}
MYOPS_INLINE Register<double, 2> fma(Register<double, 2> a, Register<double, 2> b,
                                     Register<double, 2> c) {
  return vfmaq_f64(c, a, b);
}
#endif

template <class R>
MYOPS_INLINE bool any(R mask) {
  bool found = false;
  for (int i = 0; i < kLanesOf<R>; ++i) found |= mask[i] != 0;
  return found;
}

#if defined(__AVX512DQ__) && !defined(__CUDACC__)
// This stays in mask registers, which a comparison of vector extensions would leave.
MYOPS_INLINE bool any_is_nan(Register<float, 16> a, Register<float, 16> b, Register<float, 16> c,
                             Register<float, 16> d) {
  return _mm512_kortestz(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q),
                         _mm512_cmp_ps_mask(c, d, _CMP_UNORD_Q)) == 0;
}
#endif

template <class R>
MYOPS_INLINE bool any_is_nan(R a, R b, R c, R d) {
  return any(either_is_nan(a, b) | either_is_nan(c, d));
}

}  // namespace myops::inline MYOPS_ISA::instructions
