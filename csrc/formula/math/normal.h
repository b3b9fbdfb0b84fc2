// The normal distribution function, erf, and their inverses. primitives.h states their error
// bounds.
#pragma once

#include <myops/formula/math/logarithm.h>

namespace myops::inline MYOPS_ISA::math {

// Phi(-a) / exp(-a^2 / 2), for a >= 0 as far as Phi(-a) is not 0. Near zero both of the last steps
// only correct 1/2, so they round little.
template <class V>
MYOPS_INLINE V scaled_normal_tail(V a) {
  if constexpr (kUsesTables<V>) {
    const V bounded = at_most(a, 14.75);
    return piecewise(kNormalTailPieces, bits_of(bounded + 1) >> 21, bounded);
  } else {
    const V bounded = at_most(a, 40);
    const V t = divide_by_moderate(bounded, bounded + 3);
    const V smooth = mul_add(t, polynomial<kNormalTailFit>(t - 0.5), 0.5);
    return mul_add(-t, smooth, smooth);
  }
}

// Working from the tail keeps the relative accuracy that 1 + erf loses below zero.
template <class V>
MYOPS_INLINE V normal_cdf(V x) {
  const V tail = bell(x) * scaled_normal_tail(abs(x));
  return select(x < 0, tail, 1 - tail);
}

template <class V>
MYOPS_INLINE V erf(V x) {
  const V a = abs(x);
  const V z = square_for_series(a);
  const V outer = mul_add(-2 * exp_of_negative(-z), scaled_normal_tail(a * 1.4142135623730951), 1);
  return flip_sign(select(a < 1, mul_add(a, polynomial<kErfFit>(z), a), outer), sign_bit(x));
}

template <class V>
MYOPS_INLINE V erfc(V x) {
  const V tail =
      2 * exp_of_negative(-square_for_series(x)) * scaled_normal_tail(abs(x) * 1.4142135623730951);
  return select(x < 0, 2 - tail, tail);
}

// exp(a^2) erfc(a) for a >= 0. From 9 on it is the asymptotic series, whose terms are (2k - 1)!!.
template <class V>
MYOPS_INLINE V erfcx_of_positive(V a) {
  const V scaled = a * 1.4142135623730951;
  const V t = scaled / (scaled + 3);
  const V near = mul_add(t, polynomial<kNormalTailFit>(t - 0.5), 0.5) * (6 / (scaled + 3));
  const V series = horner(-0.5 / (a * a), 1, 1, 3, 15, 105, 945, 10395, 135135, 2027025, 34459425,
                          654729075, 13749310575.0, 316234143225.0, 7905853580625.0);
  return select(a < 9, near, 0.5641895835477563 * series / a);
}

template <class V>
MYOPS_INLINE V erfcx(V x) {
  const V positive = erfcx_of_positive(abs(x));
  return select(x < 0, 2 * exp(x * x) - positive, positive);
}

// The y >= 0 with erf(y) = p and erfc(y) = q, each of which must be accurate where it is small.
// Newton's method refines Winitzki's approximation, in the tail on the logarithm of erfc.
template <class V>
MYOPS_INLINE V invert_erf(V p, V q) {
  const V log_q = log(q);
  const V l = log_q + log1p(p);
  const V b = mul_add(l, 0.5, 4.330746750799873);
  V y = sqrt(at_least(sqrt(b * b - l * 6.802721088435374) - b, 0));
  y = select(p < 0.25, p * 0.886226925452758, y);
  for (int round = 0; round < (kSingle<V> ? 3 : 4); ++round) {
    const V scaled = erfcx_of_positive(y);
    const V in_tail = ((log(scaled) - log_q) - y * y) * scaled;
    y = mul_add(select(p < 0.8, (p - erf(y)) * exp(y * y), in_tail), 0.886226925452758, y);
  }
  return select(q == 0, V(kInfinity), select(q < 0, V(kNaN), y));
}

template <class V>
MYOPS_INLINE V erfinv(V x) {
  return flip_sign(invert_erf(abs(x), 1 - abs(x)), sign_bit(x));
}

// The inverse of normal_cdf.
template <class V>
MYOPS_INLINE V ndtri(V x) {
  const V centred = 2 * x - 1;
  const V y = invert_erf(abs(centred), 2 * select(x < 0.5, x, 1 - x));
  return flip_sign(y * 1.4142135623730951, sign_bit(centred));
}

}  // namespace myops::inline MYOPS_ISA::math
