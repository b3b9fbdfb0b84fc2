// The number type that loops and the evaluator compute with. It has what operations.h spells.
#pragma once

#include <myops/formula/math/logarithm.h>
#include <myops/formula/math/normal.h>
#include <myops/formula/math/power.h>
#include <myops/formula/math/trigonometric.h>
#include <myops/formula/primitives.h>

namespace myops::inline MYOPS_ISA::arithmetic {

using formula::kNever;

// With kSubnormals, the primitives do not flush their results to zero.
template <class V, bool kSubnormals = false>
struct Real {
  struct Condition {
    typename V::Mask mask;

    MYOPS_INLINE friend Condition operator&(Condition a, Condition b) { return {a.mask & b.mask}; }
    MYOPS_INLINE friend Condition operator|(Condition a, Condition b) { return {a.mask | b.mask}; }
    MYOPS_INLINE friend Condition operator!(Condition a) { return {~a.mask}; }
  };

  V lanes;

  Real() = default;
  MYOPS_INLINE Real(V value) : lanes(value) {}
  MYOPS_INLINE Real(double value) : lanes(value) {}

  MYOPS_INLINE friend Real operator+(Real a, Real b) { return a.lanes + b.lanes; }
  MYOPS_INLINE friend Real operator-(Real a, Real b) { return a.lanes - b.lanes; }
  MYOPS_INLINE friend Real operator-(Real a) { return -a.lanes; }
  MYOPS_INLINE friend Real operator*(Real a, Real b) { return a.lanes * b.lanes; }
  MYOPS_INLINE friend Real operator/(Real a, Real b) { return a.lanes / b.lanes; }

  MYOPS_INLINE friend Real over_parameter(Real a, Real b) {
    return math::divide_by_shared(a.lanes, b.lanes);
  }
  // Both give NaN where the reciprocal overflows, and the repair then divides.
  MYOPS_INLINE friend Real times_reciprocal(Real a, Real b) {
    const V reciprocal = 1 / b.lanes;
    return a.lanes * mul_add(reciprocal, 0, reciprocal);
  }
  // a / b, almost always to the bit.
  MYOPS_INLINE friend Real times_reciprocal_corrected(Real a, Real b) {
    if constexpr (!instructions::kHasFma) return a / b;
    const V reciprocal = 1 / b.lanes;
    const V quotient = a.lanes * reciprocal;
    return mul_add(mul_add(-quotient, b.lanes, a.lanes), reciprocal, quotient);
  }

  MYOPS_INLINE friend Condition operator<(Real a, Real b) { return {a.lanes < b.lanes}; }
  MYOPS_INLINE friend Condition operator<=(Real a, Real b) { return {a.lanes <= b.lanes}; }
  MYOPS_INLINE friend Condition operator==(Real a, Real b) { return {a.lanes == b.lanes}; }

  MYOPS_INLINE friend Real where(Condition c, Real a, Real b) {
    return select(c.mask, a.lanes, b.lanes);
  }
  MYOPS_INLINE friend Real maximum(Real a, Real b) {
    return select(math::is_nan(b.lanes), b.lanes, at_least(a.lanes, b.lanes));
  }
  MYOPS_INLINE friend Real minimum(Real a, Real b) {
    return select(math::is_nan(b.lanes), b.lanes, at_most(a.lanes, b.lanes));
  }
  MYOPS_INLINE friend Real pow(Real a, Real b) {
    if constexpr (kSubnormals) {
      return math::lane_by_lane<math::LibraryPow>(a.lanes, b.lanes);
    } else {
      return math::pow(a.lanes, b.lanes);
    }
  }
  MYOPS_INLINE friend Real fmod(Real a, Real b) { return math::fmod(a.lanes, b.lanes); }

#define MYOPS_FUNCTION(name, ulps, derivative, logarithm, ...)             \
  MYOPS_INLINE friend Real name(Real argument) {                           \
    const V x = argument.lanes;                                            \
    if constexpr (kSubnormals && formula::kFlushes[formula::rows::name]) { \
      return math::unflushed<V>(math::name(x), logarithm);                 \
    } else {                                                               \
      return math::name(x);                                                \
    }                                                                      \
  }
  MYOPS_FOR_EACH_PRIMITIVE(MYOPS_FUNCTION)
#undef MYOPS_FUNCTION
};

template <formula::Repairable kWhich, class V>
MYOPS_INLINE bool may_need_repair([[maybe_unused]] V result) {
  if constexpr (kWhich == formula::Repairable::non_finite) return may_hold_non_finite(result);
  return kWhich == formula::Repairable::nan && may_hold_nan(result);
}

}  // namespace myops::inline MYOPS_ISA::arithmetic
