// A GPU's special function unit, which gives 1 / x of a float in one instruction, within 1 ULP by
// the PTX manual. Its 2^x is not used: at 2 ULP, the Gaussian's slope would miss its bound.
//
// With MYOPS_GPU_ARITHMETIC the host takes the GPU's methods, and its stand-in errs by that much.
#pragma once

#include <myops/formula/math/basics.h>

namespace myops::inline MYOPS_ISA::math {

#if defined(__CUDA_ARCH__) || defined(MYOPS_GPU_ARITHMETIC)
template <class V>
inline constexpr bool kApproximates = kSingle<V>;
#else
template <class V>
inline constexpr bool kApproximates = false;
#endif

// Either of the two floats around 1 / x. The bits of x choose which.
inline float either_reciprocal(float x) {
  const double exact = 1.0 / x;
  const auto nearest = static_cast<float>(exact);
  const bool farther = (bits_of(Vec<float, 1>::of(x)).lanes * 0x9e3779b1U >> 16) % 2 != 0;
  if (!farther || nearest == exact) return nearest;
  return std::nextafter(nearest, nearest < exact ? 2.0F : 0.0F);
}

struct ApproximateReciprocal {
  template <class R>
  MYOPS_INLINE static R of(R x) {
    if constexpr (std::is_same_v<R, float>) {
#ifdef __CUDA_ARCH__
      asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
#else
      x = either_reciprocal(x);
#endif
    } else {
      for (int i = 0; i < instructions::kLanesOf<R>; ++i) x[i] = of<float>(x[i]);
    }
    return x;
  }
};

// a / b to the bit, where many elements share b. These are the steps of CUDA's own division, which
// repeats those on b for each element, and branches for each.
template <class V>
MYOPS_INLINE V divide_by_shared(V a, V b) {
#ifdef __CUDA_ARCH__
  if constexpr (kSingle<V>) {
    const V estimate = on_registers<ApproximateReciprocal>(b);
    const V reciprocal = mul_add(estimate, mul_add(-b, estimate, 1), estimate);
    const V quotient = mul_add(mul_add(-b, a * reciprocal, a), reciprocal, a * reciprocal);
    // Above this nothing has underflowed. An overflow gives NaN, which is above nothing.
    const V least = select((0x1p-48 < abs(b)) & (abs(b) < 0x1p48), V(0x1p-48), V(kInfinity));
    if (!any(~(least < abs(quotient)))) [[likely]]
      return quotient;
  }
#endif
  return a / b;
}

// a / b for 1 / 4 <= b < 2^100. One correction leaves hardly more than the rounding error.
template <class V>
MYOPS_INLINE V divide_by_moderate(V a, V b) {
  if constexpr (kApproximates<V>) {
    const V reciprocal = on_registers<ApproximateReciprocal>(b);
    const V quotient = a * reciprocal;
    return mul_add(mul_add(-quotient, b, a), reciprocal, quotient);
  } else {
    return a / b;
  }
}

}  // namespace myops::inline MYOPS_ISA::math
