// The trigonometric functions and their inverses. primitives.h states their error bounds.
#pragma once

#include <myops/formula/math/polynomials.h>

namespace myops::inline MYOPS_ISA::math {

// Up to here, pi in three parts is precise enough for the reduction.
template <class V>
inline constexpr double kLargestReducible = kSingle<V> ? 0x1p16 : 0x1p20;

// sin(x - turns * pi), negated if the lowest bit of `parity` is set.
template <class V>
MYOPS_INLINE V reduced_sin(V x, V turns, V parity) {
  // A double's first two parts are short, so their products are exact without FMA.
  V r = exact_mul_add(turns, kSingle<V> ? -3.1415927410125732 : -0x1.921fb544p+1, x);
  r = exact_mul_add(turns, kSingle<V> ? 8.742277657347586e-08 : -0x1.0b4611a6p-33, r);
  r = mul_add(turns, kSingle<V> ? 3.4302490200117637e-15 : -0x1.3198a2e037073p-68, r);
  const V z = r * r;
  const V y = mul_add(r * z, sin_polynomial(z), r);
  return flip_sign(y, bits_of(parity) << (8 * sizeof(typename V::Element) - 1));
}

// The C library reduces the rare huge argument. `const` lets the compiler drop an unused call.
template <bool kCosine, class V>
__attribute__((const)) MYOPS_COLD V wave_of_huge(V x, V ordinary) {
  typename V::Element in[V::kLanes];
  typename V::Element out[V::kLanes];
  x.store(in);
  ordinary.store(out);
  for (int i = 0; i < V::kLanes; ++i) {
    const double angle = in[i];
    if (angle > kLargestReducible<V> || angle < -kLargestReducible<V>) {
      out[i] =
          static_cast<typename V::Element>(kCosine ? __builtin_cos(angle) : __builtin_sin(angle));
    }
  }
  return V::load(out);
}

template <bool kCosine, class V>
MYOPS_INLINE V wave(V x) {
  constexpr double kOneOverPi = 0.3183098861837907;
  V y;
  if constexpr (kCosine) {
    const V rounded = mul_add(x, kOneOverPi, 0.5) + kRounder<V>;
    y = reduced_sin(x, (rounded - kRounder<V>)-0.5, rounded);
  } else {
    const V rounded = mul_add(x, kOneOverPi, kRounder<V>);
    y = reduced_sin(x, rounded - kRounder<V>, rounded);
  }
  // Rounding near a crest must not leave the function's range.
  y = at_least(at_most(y, 1), -1);
  if (any(kLargestReducible<V> < abs(x))) [[unlikely]] {
    y = wave_of_huge<kCosine>(x, y);
  }
  return y;
}

template <class V>
MYOPS_INLINE V sin(V x) {
  return wave<false>(x);
}

template <class V>
MYOPS_INLINE V cos(V x) {
  return wave<true>(x);
}

template <class V>
MYOPS_INLINE V atan(V x) {
  const V a = abs(x);
  const V t = at_most(a, 1) / at_least(a, 1);
  const V z = t * t;
  const V angle = mul_add(t * z, atan_polynomial(z), t);
  return flip_sign(select(1 < a, 1.5707963267948966 - angle, angle), sign_bit(x));
}

template <class V>
MYOPS_INLINE V tan(V x) {
  return sin(x) / cos(x);
}

template <class V>
MYOPS_INLINE V asin(V x) {
  return atan(x / sqrt((1 - x) * (1 + x)));
}

template <class V>
MYOPS_INLINE V acos(V x) {
  return 2 * atan(sqrt((1 - x) / (1 + x)));
}

}  // namespace myops::inline MYOPS_ISA::math
