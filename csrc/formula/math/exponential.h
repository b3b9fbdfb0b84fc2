// exp, and the functions that are a step away from it. primitives.h states their error bounds.
#pragma once

#include <myops/formula/math/approximate.h>
#include <myops/formula/math/lookup.h>

namespace myops::inline MYOPS_ISA::math {

// ln 2 in two parts. The first is short, so its product with an exponent is exact.
template <class V>
inline constexpr double kLn2High = kSingle<V> ? 0x1.62e4p-1 : 0x1.62e42fefa38p-1;
template <class V>
inline constexpr double kLn2Low = kSingle<V> ? 1.4286068203094173e-06 : 5.497923018708371e-14;

// x = n ln 2 + rest, with n whole and shifted into the place of an exponent.
template <class V>
struct Reduced {
  typename V::Bits exponent;
  V rest;
};

// kBias is added to the exponent at no cost.
template <int kBias = 0, class V>
MYOPS_INLINE Reduced<V> reduce_by_ln2(V x) {
  const V rounded = mul_add(x, 1.4426950408889634, kRounder<V> + kBias);
  const V n = rounded - (kRounder<V> + kBias);
  const auto exponent = bits_of(rounded) << kMantissaBits<V>;
  return {exponent, mul_add(n, -kLn2Low<V>, mul_add(n, -kLn2High<V>, x))};
}

template <class V>
inline constexpr double kLogOfSmallestNormal = kSingle<V> ? -87.33654022216797 : -708.3964185322641;

template <int kRow, class V>
MYOPS_INLINE V exp_by_table(V x) {
  const V rounded = mul_add(x, 1.4426950408889634, kRounderTo32nds);
  const V n = rounded - kRounderTo32nds;
  const V r = mul_add(n, -kLn2Low<V>, mul_add(n, -kLn2High<V>, x));
  return scale_by_table<kRow>(rounded, r, mul_add(polynomial<kShortExpFit>(r), r, 1), x,
                              V(kLogOfSmallestNormal<V>));
}

// exp(x) where that is normal, and 0 below. Subnormal results are dropped because narrow Gaussians
// are full of them, and they slow all that follows. Above, and at NaN, only tables give no garbage.
template <class V>
MYOPS_INLINE V exp_without_overflow(V x) {
  if constexpr (kUsesTables<V>) {
    return exp_by_table<0>(x);
  } else {
    const auto [exponent, r] = reduce_by_ln2(x);
    const V near_one = mul_add(mul_add(polynomial<kExpFit>(r), r, 1), r, 1);
    return select(x < kLogOfSmallestNormal<V>, V(0), V::from_bits(bits_of(near_one) + exponent));
  }
}

template <class V>
MYOPS_INLINE V exp(V x) {
  if constexpr (kUsesTables<V>) return exp_without_overflow(at_most(x, 89));
  constexpr double kHighest = kSingle<V> ? 88.72283172607422 : 709.782712893384;
  return select(x <= kHighest, exp_without_overflow(x), x + kInfinity);
}

// Exact at whole numbers. Like exp, it flushes subnormal results.
template <class V>
MYOPS_INLINE V exp2(V x) {
  const V rounded = x + kRounder<V>;
  const V f = x - (rounded - kRounder<V>);
  const auto y =
      bits_of(mul_add(polynomial<kExp2Fit>(f), f, 1)) + (bits_of(rounded) << kMantissaBits<V>);
  return select(x < kExponentBias<V> + 1, select(x < 1 - kExponentBias<V>, V(0), V::from_bits(y)),
                x + kInfinity);
}

// Puts subnormal numbers back where y was flushed to 0, given the logarithm of its true value.
template <class V>
MYOPS_INLINE V unflushed(V y, V logarithm) {
  const V root = exp(0.5 * logarithm);
  return select(y == 0, root * root, y);
}

// For x <= 0. The result is never below x, so `at_least` only passes a NaN on.
template <class V>
MYOPS_INLINE V exp_of_negative(V x) {
  if constexpr (kUsesTables<V>) return exp_without_overflow(x);
  return at_least(x, exp_without_overflow(x));
}

// exp(-z^2 / 2). Squaring z has already cost z^2 / 4 epsilon, so an exact reduction would be
// wasted.
template <class V>
MYOPS_INLINE V bell(V z) {
  const V squared = square_for_series(z);
  if constexpr (!instructions::kHasFma) return exp_of_negative(-0.5 * squared);
  constexpr double kToBase2 = -0.7213475204444817;
  constexpr double kLargest = kSingle<V> ? 174.67308044433594 : 1416.7928370645282;
  constexpr double kShift = kUsesTables<V> ? kRounderTo32nds : kRounder<V>;
  const V rounded = mul_add(squared, kToBase2, kShift);
  const V n = rounded - kShift;
  const V f = mul_add(squared, kToBase2, -n);
  if constexpr (kUsesTables<V>) {
    return scale_by_table(rounded, f, polynomial<kShortExp2Fit>(f), V(kLargest), squared);
  } else {
    const auto y =
        bits_of(mul_add(polynomial<kExp2Fit>(f), f, 1)) + (bits_of(rounded) << kMantissaBits<V>);
    return at_least(n, select(kLargest < squared, V(0), V::from_bits(y)));
  }
}

// 2^kScale * expm1(x), for an x that keeps 2^(kScale + n) normal.
template <int kScale, class V>
MYOPS_INLINE V scaled_expm1(V x) {
  const auto [exponent, r] = reduce_by_ln2<kExponentBias<V> + kScale>(x);
  const V power = V::from_bits(exponent);
  // The square of a float is often subnormal, which is slow.
  const V near_zero = kSingle<V> ? mul_add(polynomial<kExpFit>(r) * r, r, r)
                                 : mul_add(polynomial<kExpFit>(r), r * r, r);
  return mul_add(power, near_zero, power - 1.0 / (1 << -kScale));
}

template <class V>
MYOPS_INLINE V expm1(V x) {
  // Working at half scale keeps 2^n finite for as long as the result is.
  const V half = scaled_expm1<-1>(at_most(at_least(x, -40), kSingle<V> ? 89 : 710));
  return half + half;
}

template <class V>
MYOPS_INLINE V tanh(V x) {
  const V magnitude = abs(x);
  if constexpr (kUsesTables<V>) {
    const V a = at_most(magnitude, 9.5);
    const V piece = mul_add(mul_add(a, -0.2125, 3.625), a, kRounder<V>);
    return flip_sign(piecewise(kTanhPieces, bits_of(piece), a), sign_bit(x));
  } else if constexpr (kSingle<V> && instructions::kHasFma) {
    // With u = 2^n and a = r - n ln(2) / 2, tanh(a) is 1 - u plus a small quotient. So it needs no
    // select, and rounds once near 1. n lags behind: it is 0 until that quotient is the smaller
    // part, and never below -24, so that 1 - u is exact.
    const V a = at_most(magnitude, 9.05);
    const V rounded =
        mul_add(at_most(magnitude - 0.0866, 8.3), -2.8853900817779268, kRounder<V> + 126);
    const V half_u = V::from_bits(bits_of(rounded) << kMantissaBits<V>);
    const V r = mul_add(rounded - (kRounder<V> + 126), 0.34657359027997264, a);
    const V z = square_for_series(r);
    const V q = mul_add(polynomial<kCothFit>(z), z, 1);
    const V weight = half_u - 0.5, u = half_u + half_u;
    const V quotient = divide_by_moderate(mul_add(weight, q - r, r), mul_add(weight, q - r, q));
    return flip_sign(mul_add(u, quotient, 1 - u), sign_bit(x));
  } else {
    const V t = scaled_expm1<0>(at_most(magnitude + magnitude, 40));
    // Near 1, subtracting a small quotient rounds once, which the slope 1 - y^2 depends on.
    const auto near_one = 2 < t;
    const V quotient = divide_by_moderate(select(near_one, V(-2), t), t + 2);
    return flip_sign(select(near_one, V(1), V(0)) + quotient, sign_bit(x));
  }
}

template <class V>
MYOPS_INLINE V minus_abs(V x) {
  return V::from_bits(bits_of(x) | bits_of(V(-0.0)));
}

template <class V>
MYOPS_INLINE V exp_of_minus_abs(V x) {
  return exp_of_negative(minus_abs(x));
}

// sigmoid(-|x|)
template <class V>
MYOPS_INLINE V sigmoid_tail(V x) {
  if constexpr (kUsesTables<V>) {
    // Rounding costs most just above a power of two. Scaling by 1.5 takes the sum away from there.
    const V e = exp_by_table<1>(minus_abs(x));
    return e / (1.5 + e);
  } else {
    const V e = exp_of_minus_abs(x);
    return divide_by_moderate(e, 1 + e);
  }
}

template <class V>
MYOPS_INLINE V sigmoid(V x) {
  const V tail = sigmoid_tail(x);
  return select(x < 0, tail, 1 - tail);
}

// 1 - sigmoid(x), without the cancellation, and sharing its work.
template <class V>
MYOPS_INLINE V sigmoid_complement(V x) {
  const V tail = sigmoid_tail(x);
  return select(x < 0, 1 - tail, tail);
}

// Past 80 the other exponential is lost in rounding, and exp(x) overflows before the result does.
template <class V>
MYOPS_INLINE V sinh(V x) {
  const V a = abs(x);
  const auto large = 80 < a;
  const V t = expm1(select(large, 0.5 * a, a));
  return flip_sign(select(large, (0.5 * t) * t, 0.5 * (t + t / (t + 1))), sign_bit(x));
}

template <class V>
MYOPS_INLINE V cosh(V x) {
  const V a = abs(x);
  const auto large = 80 < a;
  const V e = exp(select(large, 0.5 * a, a));
  return select(large, (0.5 * e) * e, mul_add(e, 0.5, 0.5 / e));
}

}  // namespace myops::inline MYOPS_ISA::math
