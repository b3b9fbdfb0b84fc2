// log, and the functions that are built on it. primitives.h states their error bounds.
#pragma once

#include <myops/formula/math/exponential.h>

namespace myops::inline MYOPS_ISA::math {

// log(1 + f) = 2 atanh(s) with s = f / (2 + f), for f in [-1/2, 1]. Since 2s = f - s f, the leading
// term is the exact f, and the division's rounding reaches only a correction.
template <class V>
MYOPS_INLINE V log1p_near_zero(V f) {
  const V s = f / (2 + f);
  const V z = square_for_series(s);
  return mul_add(s, mul_add(z + z, polynomial<kAtanhFit>(z), -f), f);
}

// x = 2^n m, with m in [sqrt(1/2), sqrt(2)).
template <class V>
struct Split {
  V n, log_m;
};

template <class V>
MYOPS_INLINE Split<V> split_for_log(V x) {
  constexpr int kBits = kMantissaBits<V>;
  const auto subnormal = x < (kSingle<V> ? 0x1p-126 : 0x1p-1022);
  const auto sqrt_half = bits_of(V(0.7071067811865476));
  const auto moved =
      bits_of(select(subnormal, x * kFirstWhole<V>, x)) + (bits_of(V(1)) - sqrt_half);
  const V m = V::from_bits((moved & ((uint64_t{1} << kBits) - 1)) + sqrt_half);
  const V biased = V::from_bits((moved >> kBits) | bits_of(V(kFirstWhole<V>))) - kFirstWhole<V>;
  return {biased - select(subnormal, V(kExponentBias<V> + kBits), V(kExponentBias<V>)),
          log1p_near_zero(m - 1)};
}

// y is a logarithm of x, wherever x is positive and finite.
template <class V>
MYOPS_INLINE V with_special_values_of_log(V x, V y) {
  return select(0 < x, select(x < kInfinity, y, x), select(x == 0, V(-kInfinity), V(kNaN)));
}

// log(x) + correction.
template <class V>
MYOPS_INLINE V corrected_log(V x, V correction) {
  const auto [n, log_m] = split_for_log(x);
  return with_special_values_of_log(
      x, mul_add(n, kLn2High<V>, log_m + mul_add(n, kLn2Low<V>, correction)));
}

// Exact at powers of two.
template <class V>
MYOPS_INLINE V log2(V x) {
  const auto [n, log_m] = split_for_log(x);
  return with_special_values_of_log(x, mul_add(log_m, 1.4426950408889634, n));
}

// Exact at powers of ten, since log10(2) is in two parts and the first is short.
template <class V>
MYOPS_INLINE V log10(V x) {
  constexpr double kHigh = 0x1.344p-2;
  constexpr double kLow = 4.6050389811952137e-06;
  const auto [n, log_m] = split_for_log(x);
  return with_special_values_of_log(
      x, mul_add(n, kHigh, mul_add(log_m, 0.4342944819032518, n * kLow)));
}

template <class V>
MYOPS_INLINE V log(V x) {
  return corrected_log(x, V(0));
}

template <class V>
MYOPS_INLINE V log1p(V x) {
  const V sum = 1 + x;
  return corrected_log(sum, (x - (sum - 1)) / sum);
}

template <class V>
MYOPS_INLINE V softplus(V x) {
  return at_least(x, 0) + log1p_near_zero(exp_of_minus_abs(x));
}

// Past this, asinh and acosh are log(2x).
inline constexpr double kFarFromOne = 0x1p55;

template <class V>
MYOPS_INLINE V asinh(V x) {
  const V a = abs(x);
  const auto far = kFarFromOne < a;
  const V y = log1p(select(far, a, a + a * a / (1 + sqrt(mul_add(a, a, 1)))));
  return flip_sign(y + select(far, V(0.6931471805599453), V(0)), sign_bit(x));
}

template <class V>
MYOPS_INLINE V acosh(V x) {
  const V t = x - 1;
  const auto far = kFarFromOne < x;
  const V y = log1p(select(far, x, t + sqrt(mul_add(t, t, t + t))));
  return select(x < 1, V(kNaN), y + select(far, V(0.6931471805599453), V(0)));
}

template <class V>
MYOPS_INLINE V atanh(V x) {
  const V a = abs(x);
  return flip_sign(0.5 * log1p(2 * (a / (1 - a))), sign_bit(x));
}

}  // namespace myops::inline MYOPS_ISA::math
