// The two functions of two arguments: pow and fmod. Their special values are C's.
#pragma once

#include <myops/formula/math/logarithm.h>

namespace myops::inline MYOPS_ISA::math {

struct LibraryPow {
  MYOPS_INLINE static float of(float a, float b) { return ::powf(a, b); }
  MYOPS_INLINE static double of(double a, double b) { return ::pow(a, b); }
};

struct LibraryFmod {
  MYOPS_INLINE static float of(float a, float b) { return ::fmodf(a, b); }
  MYOPS_INLINE static double of(double a, double b) { return ::fmod(a, b); }
};

// `const` lets the compiler drop an unused call.
template <class Function, class V>
__attribute__((const)) MYOPS_COLD V lane_by_lane(V a, V b) {
  typename V::Element first[V::kLanes];
  typename V::Element second[V::kLanes];
  a.store(first);
  b.store(second);
  for (int i = 0; i < V::kLanes; ++i) first[i] = Function::of(first[i], second[i]);
  return V::load(first);
}

template <class V>
MYOPS_INLINE V pow_by_logarithm(V base, V exponent) {
  const V size = abs(base);
  const V magnitude = select((exponent == 0) | (size == 1), V(1), exp(exponent * log(size)));
  const auto whole = round(exponent) == exponent;
  const auto odd = whole & (round(0.5 * exponent) != 0.5 * exponent);
  const auto undefined = (base < 0) & (-kInfinity < base) & ~whole;
  return select(undefined, V(kNaN), select(odd, with_sign_of(magnitude, base), magnitude));
}

// Within 1 ULP, and exact wherever the type can hold the power. Floats are raised as doubles.
template <class V>
MYOPS_INLINE V pow(V base, V exponent) {
#ifndef __CUDA_ARCH__
  if constexpr (kSingle<V>) {
    return as_doubles([](auto a, auto b) MYOPS_INLINE_LAMBDA { return pow_by_logarithm(a, b); },
                      base, exponent);
  }
#endif
  return lane_by_lane<LibraryPow>(base, exponent);
}

// Exact. The result has the sign of a.
template <class V>
MYOPS_INLINE V fmod(V a, V b) {
  const V quotient = floor(abs(a) / abs(b));
  if (!instructions::kHasFma || any(~((quotient < kFirstWhole<V>)&(abs(b) < kInfinity)))) {
    return lane_by_lane<LibraryFmod>(a, b);
  }
  const V rest = mul_add(-quotient, abs(b), abs(a));  // Negative if the division rounded up.
  return with_sign_of(select(rest < 0, rest + abs(b), rest), a);
}

}  // namespace myops::inline MYOPS_ISA::math
