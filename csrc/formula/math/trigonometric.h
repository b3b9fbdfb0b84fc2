// The trigonometric functions and their inverses. primitives.h states their error bounds.
#pragma once

#include <myops/formula/math/polynomials.h>

namespace myops::inline MYOPS_ISA::math {

// Up to here, pi in three parts is precise enough for the reduction.
template <class V>
inline constexpr double kLargestReducible = kSingle<V>              ? 0x1p16
                                            : instructions::kHasFma ? 0x1p44
                                                                    : 0x1p20;

// x - turns * pi. Without FMA a double's first two parts are short, so their products are exact.
template <class V>
MYOPS_INLINE V reduce_by_pi(V x, V turns) {
  const auto subtract = [&](double first, double second, double third) MYOPS_INLINE_LAMBDA {
    return mul_add(turns, -third, exact_mul_add(turns, -second, exact_mul_add(turns, -first, x)));
  };
  if constexpr (kSingle<V>) {
    return subtract(3.1415927410125732, -8.742277657347586e-08, -3.4302490200117637e-15);
  } else if constexpr (instructions::kHasFma) {
    return subtract(3.141592653589793, 1.2246467991473532e-16, -2.9947698097183397e-33);
  } else {
    return subtract(0x1.921fb544p+1, 0x1.0b4611a6p-33, 0x1.3198a2e037073p-68);
  }
}

#ifdef __CUDA_ARCH__
struct Saturated {  // Clamping to [0, 1] costs nothing there, but turns NaN into 0.
  MYOPS_INLINE static float of(float x) { return __saturatef(x); }
};
#endif

template <bool kCosine, class V>
MYOPS_INLINE V wave_of_reducible(V x) {
  constexpr double kOneOverPi = 0.3183098861837907;
  const V rounded =
      kCosine ? mul_add(x, kOneOverPi, 0.5) + kRounder<V> : mul_add(x, kOneOverPi, kRounder<V>);
  const V r = reduce_by_pi(x, kCosine ? (rounded - kRounder<V>)-0.5 : rounded - kRounder<V>);
  const V z = square_for_series(r);
  const V series = z * polynomial<kSinFit>(z);
  const auto is_odd = bits_of(rounded) << (8 * sizeof(typename V::Element) - 1);
  // Rounding near a crest must not leave the function's range.
#ifdef __CUDA_ARCH__
  if constexpr (kSingle<V>) {
    const V size = on_registers<Saturated>(mul_add(abs(r), series, abs(r)));
    return flip_sign(size, sign_bit(V::from_bits(bits_of(r) + is_odd)));
  }
#endif
  return at_least(at_most(flip_sign(mul_add(r, series, r), is_odd), 1), -1);
}

template <bool kCosine, class V>
MYOPS_INLINE V wave(V x);

// Floats are tried as doubles, and the C library reduces what is too large for those. On a GPU its
// function for floats is the quicker. `const` lets the compiler drop an unused call.
template <bool kCosine, class V>
__attribute__((const)) MYOPS_COLD V wave_of_huge(V x) {
#ifdef __CUDA_ARCH__
  return V::of(kCosine ? ::cos(x.lanes) : ::sin(x.lanes));
#else
  if constexpr (kSingle<V>) {
    return as_doubles([](auto wide) MYOPS_INLINE_LAMBDA { return wave<kCosine>(wide); }, x);
  } else {
    double angles[V::kLanes];
    x.store(angles);
    for (double& angle : angles) angle = kCosine ? __builtin_cos(angle) : __builtin_sin(angle);
    return V::load(angles);
  }
#endif
}

template <bool kCosine, class V>
MYOPS_INLINE V with_huge_angles(V x, V y) {
#ifdef __CUDA_ARCH__
  if constexpr (IsTwin<V>) {  // A call for each lane needs the fewest registers.
    return {with_huge_angles<kCosine>(x.low, y.low), with_huge_angles<kCosine>(x.high, y.high)};
  } else
#endif
    return select(abs(x) <= kLargestReducible<V>, y, wave_of_huge<kCosine>(x));
}

template <bool kCosine, class V>
MYOPS_INLINE V wave(V x) {
  V y = wave_of_reducible<kCosine>(x);
#ifdef __CUDA_ARCH__
  const auto is_huge = ~(abs(x) <= kLargestReducible<V>);
#else
  const auto is_huge = kLargestReducible<V> < abs(x);
#endif
  if (any(is_huge)) [[unlikely]]
    y = with_huge_angles<kCosine>(x, y);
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
  const V z = square_for_series(t);
  const V angle = mul_add(t, z * polynomial<kAtanFit>(z), t);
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
