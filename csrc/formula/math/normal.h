// The normal distribution function and erf. primitives.h states their error bounds.
#pragma once

#include <myops/formula/math/exponential.h>

namespace myops::inline MYOPS_ISA::math {

// Phi(-a) / exp(-a^2 / 2), for a >= 0. Near zero both steps only correct 1/2, so they round little.
template <class V>
MYOPS_INLINE V scaled_normal_tail(V a) {
  const V bounded = at_most(a, 40);
  const V t = bounded / (bounded + 3);
  const V smooth = mul_add(t, normal_tail_polynomial(t - 0.5), 0.5);
  return mul_add(-t, smooth, smooth);
}

// Working from the tail keeps the relative accuracy that 1 + erf loses below zero.
template <class V>
MYOPS_INLINE V normal_cdf(V x) {
  const V tail = exp_of_negative(-0.5 * (x * x)) * scaled_normal_tail(abs(x));
  return select(x < 0, tail, 1 - tail);
}

template <class V>
MYOPS_INLINE V erf(V x) {
  const V a = abs(x);
  const V z = a * a;
  const V outer = mul_add(-2 * exp_of_negative(-z), scaled_normal_tail(a * 1.4142135623730951), 1);
  return flip_sign(select(a < 1, mul_add(a, erf_polynomial(z), a), outer), sign_bit(x));
}

}  // namespace myops::inline MYOPS_ISA::math
