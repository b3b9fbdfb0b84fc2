// Sign and exponent handling that the other functions are built from. V is a Vec or a Twin.
#pragma once

#include <myops/formula/vec.h>

namespace myops::inline MYOPS_ISA::math {

template <class V>
inline constexpr bool kSingle = sizeof(typename V::Element) == sizeof(float);

template <class V>
inline constexpr int kMantissaBits = kSingle<V> ? 23 : 52;
template <class V>
inline constexpr int kExponentBias = kSingle<V> ? 127 : 1023;

// From here up, every number is whole.
template <class V>
inline constexpr double kFirstWhole = kSingle<V> ? 0x1p23 : 0x1p52;

// Adding this rounds to a whole number, and leaves that number in the low bits of the sum.
template <class V>
inline constexpr double kRounder = 1.5 * kFirstWhole<V>;

// The polynomial with these coefficients, lowest order first.
template <class V>
MYOPS_INLINE V horner(V x, double first, auto... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return mul_add(horner(x, rest...), x, first);
  }
}

template <int kFloatTerms, int kDoubleTerms>
struct Polynomial {
  double for_float[kFloatTerms], for_double[kDoubleTerms];
};

// The same for the coefficients of a Polynomial, from the order kOrder on.
template <const auto& kFit, int kOrder = 0, class V>
MYOPS_INLINE V polynomial(V x) {
  constexpr double kCoefficient = (kSingle<V> ? +kFit.for_float : +kFit.for_double)[kOrder];
  constexpr int kTerms =
      (kSingle<V> ? sizeof kFit.for_float : sizeof kFit.for_double) / sizeof(double);
  if constexpr (kOrder + 1 == kTerms) {
    return kCoefficient;
  } else {
    return mul_add(polynomial<kFit, kOrder + 1>(x), x, kCoefficient);
  }
}

// x^2 for a series in which a tiny one is lost. It is never subnormal, which would be slow.
template <class V>
MYOPS_INLINE V square_for_series(V x) {
  return mul_add(x, x, kSingle<V> ? 0x1p-80 : 0x1p-200);
}

template <class V>
MYOPS_INLINE typename V::Mask is_nan(V x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

// Whether some lane is infinite or NaN. Lanes that add up to infinity count too.
template <class V>
MYOPS_INLINE bool may_hold_non_finite(V x) {
  const auto sum = sum_of_registers(x);
  return may_hold_nan(sum - sum);  // NOLINT(misc-redundant-expression)
}

template <class V>
MYOPS_INLINE typename V::Bits sign_bit(V x) {
  return bits_of(x) & bits_of(V(-0.0));
}

template <class V>
MYOPS_INLINE V flip_sign(V x, typename V::Bits sign) {
  return V::from_bits(bits_of(x) ^ sign);
}

template <class V>
MYOPS_INLINE V abs(V x) {
#ifdef __CUDA_ARCH__  // There it is a modifier of an operand, and costs nothing.
  if constexpr (!IsTwin<V>)
    return V::of(::fabs(x.lanes));
  else
    return {abs(x.low), abs(x.high)};
#else
  return V::from_bits(bits_of(x) & ~bits_of(V(-0.0)));
#endif
}

template <class V>
MYOPS_INLINE V with_sign_of(V magnitude, V x) {
  return V::from_bits(bits_of(abs(magnitude)) | sign_bit(x));
}

template <class V>
MYOPS_INLINE V sqrt(V x) {
  return square_root(x);
}

// A function of floats, computed on doubles and rounded.
template <class V, class... Others>
MYOPS_INLINE V as_doubles(auto function, V first, Others... others) {
  if constexpr (IsTwin<V>) {
    return {as_doubles(function, first.low, others.low...),
            as_doubles(function, first.high, others.high...)};
  } else if constexpr (V::kLanes == 1) {
    return function(first.template to<double>(), others.template to<double>()...)
        .template to<float>();
  } else {
    using Half = Vec<float, V::kLanes / 2>;
    const auto half_of = [](V whole, int which) MYOPS_INLINE_LAMBDA {
      float lanes[V::kLanes];
      whole.store(lanes);
      return Half::load(lanes + which * Half::kLanes).template to<double>();
    };
    float lanes[V::kLanes];
    MYOPS_UNROLL
    for (int which = 0; which < 2; ++which) {
      function(half_of(first, which), half_of(others, which)...)
          .template to<float>()
          .store(lanes + which * Half::kLanes);
    }
    return V::load(lanes);
  }
}

// Ties go to the even number.
template <class V>
MYOPS_INLINE V round(V x) {
  const V nearest = with_sign_of((abs(x) + kFirstWhole<V>)-kFirstWhole<V>, x);
  return select(abs(x) < kFirstWhole<V>, nearest, x);
}

template <class V>
MYOPS_INLINE V floor(V x) {
  const V nearest = round(x);
  return select(x < nearest, nearest - 1, nearest);
}

// To the nearest number of a narrower type, ties to even, which has that many bits after the point.
// Adding a number whose last place is the type's does the rounding.
template <int kBits, class V>
MYOPS_INLINE V round_to_bits(V x, double smallest_normal, double largest) {
  // Large numbers are scaled down, so that the sum cannot overflow.
  const auto is_large = 1 < abs(x);
  const V size = abs(x) * select(is_large, V(0x1p-32), V(1));
  const V binade = V::from_bits(bits_of(size) & bits_of(V(kInfinity)));
  const V offset =
      select(is_large, binade, at_least(binade, smallest_normal)) * (kFirstWhole<V> / (1 << kBits));
  const V rounded = ((size + offset) - offset) * select(is_large, V(0x1p32), V(1));
  return with_sign_of(select((largest < rounded) | (largest < 0.5 * abs(x)), V(kInfinity), rounded),
                      x);
}

template <class V>
MYOPS_INLINE V to_float32(V x) {
  return kSingle<V> ? x : round_to_bits<23>(x, 0x1p-126, 0x1.fffffep127);
}

template <class V>
MYOPS_INLINE V to_float16(V x) {
  return round_to_bits<10>(x, 0x1p-14, 65504);
}

template <class V>
MYOPS_INLINE V to_bfloat16(V x) {
  return round_to_bits<7>(x, 0x1p-126, 0x1.fep127);
}

}  // namespace myops::inline MYOPS_ISA::math
