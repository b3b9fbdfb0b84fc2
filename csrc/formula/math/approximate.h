// A GPU's special function unit, which gives 2^x and 1 / x of a float in one instruction each. The
// PTX manual bounds their errors by 2 ULP and 1 ULP. Both flush subnormal numbers.
//
// With MYOPS_GPU_ARITHMETIC the host takes the GPU's methods, and its stand-ins err by that much.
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

// A float within `ulps` of a positive number. The bits of `seed` choose which.
inline float anywhere_within(double exact, int ulps, float seed) {
  const auto nearest = static_cast<float>(exact);
  if (nearest < 0x1p-126F) return 0;
  if (!std::isfinite(nearest) || nearest == exact) return nearest;
  const double ulp = std::ldexp(1.0, std::ilogb(exact) - 23);
  const uint32_t hash = bits_of(Vec<float, 1>::of(seed)).lanes * 0x9e3779b1U >> 16;
  const auto chosen = static_cast<int>(hash % (2 * ulps)) - ulps + 1;
  const double result = (std::floor(exact / ulp) + chosen) * ulp;
  return std::ilogb(result) > std::ilogb(exact) ? nearest : static_cast<float>(result);
}

template <class Function>
struct ForEachLane {
  template <class R>
  MYOPS_INLINE static R of(R x) {
    if constexpr (std::is_same_v<R, float>) {
      return Function::of(x);
    } else {
      for (int i = 0; i < instructions::kLanesOf<R>; ++i) x[i] = Function::of(x[i]);
      return x;
    }
  }
};

struct ApproximateExp2 {
  MYOPS_INLINE static float of(float x) {
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return anywhere_within(std::exp2(static_cast<double>(x)), 2, x);
#endif
  }
};

struct ApproximateReciprocal {
  MYOPS_INLINE static float of(float x) {
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return anywhere_within(1.0 / x, 1, x);
#endif
  }
};

template <class V>
MYOPS_INLINE V approximate_exp2(V x) {
  return on_registers<ForEachLane<ApproximateExp2>>(x);
}

// a / b for 1 <= b < 2^100. One correction leaves hardly more than the rounding error.
template <class V>
MYOPS_INLINE V divide_by_moderate(V a, V b) {
  if constexpr (kApproximates<V>) {
    const V reciprocal = on_registers<ForEachLane<ApproximateReciprocal>>(b);
    const V quotient = a * reciprocal;
    return mul_add(mul_add(-quotient, b, a), reciprocal, quotient);
  } else {
    return a / b;
  }
}

}  // namespace myops::inline MYOPS_ISA::math
