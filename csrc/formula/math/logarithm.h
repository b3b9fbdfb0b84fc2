// log, and the functions that are built on it. primitives.h states their error bounds.
#pragma once

#include <myops/formula/math/exponential.h>

namespace myops::inline MYOPS_ISA::math {

// log(1 + f) = 2 atanh(s) with s = f / (2 + f), for f in [-1/2, 1]. Since 2s = f - s f, the leading
// term is the exact f, and the division's rounding reaches only a correction.
template <class V>
MYOPS_INLINE V log1p_near_zero(V f) {
  const V s = f / (2 + f);
  const V z = s * s;
  return mul_add(s, mul_add(z + z, atanh_polynomial(z), -f), f);
}

// log(x) + correction.
template <class V>
MYOPS_INLINE V corrected_log(V x, V correction) {
  constexpr int kBits = kMantissaBits<V>;
  const auto subnormal = x < (kSingle<V> ? 0x1p-126 : 0x1p-1022);
  const auto sqrt_half = bits_of(V(0.7071067811865476));

  // x = 2^n m, with m in [sqrt(1/2), sqrt(2)).
  const auto moved =
      bits_of(select(subnormal, x * kFirstWhole<V>, x)) + (bits_of(V(1)) - sqrt_half);
  const V m = V::from_bits((moved & ((uint64_t{1} << kBits) - 1)) + sqrt_half);
  const V biased = V::from_bits((moved >> kBits) | bits_of(V(kFirstWhole<V>))) - kFirstWhole<V>;
  const V n = biased - select(subnormal, V(kExponentBias<V> + kBits), V(kExponentBias<V>));

  const V y = mul_add(n, kLn2High<V>, log1p_near_zero(m - 1) + mul_add(n, kLn2Low<V>, correction));
  return select(0 < x, select(x < kInfinity, y, x), select(x == 0, V(-kInfinity), V(kNaN)));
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

// Special values follow C's pow.
template <class V>
MYOPS_INLINE V pow(V base, V exponent) {
  const V size = abs(base);
  const V magnitude = select((exponent == 0) | (size == 1), V(1), exp(exponent * log(size)));
  const auto whole = floor(exponent) == exponent;
  const auto odd = whole & (floor(0.5 * exponent) != 0.5 * exponent);
  const auto undefined = (base < 0) & (-kInfinity < base) & ~whole;
  return select(undefined, V(kNaN), select(odd, with_sign_of(magnitude, base), magnitude));
}

}  // namespace myops::inline MYOPS_ISA::math
