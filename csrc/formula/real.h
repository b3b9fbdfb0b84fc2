// The number type that kernels run a formula on.
#pragma once

#include <myops/formula/math/basics.h>
#include <myops/formula/math/power.h>

namespace myops::formula {

// With kZeroAbsorbs, a zero factor or numerator gives zero even beside an infinity or a NaN.
// With kShortCuts, a quicker method may give NaN, because the loop then computes again without it.
// With kSubnormals, the primitives do not flush their results to zero.
template <class V, bool kZeroAbsorbs = false, bool kShortCuts = false, bool kSubnormals = false>
struct Real {
  static constexpr int kLevel = 0;

  struct Condition {
    typename V::Mask mask;
    MYOPS_REFUSE_BRANCHING

    MYOPS_INLINE friend Condition operator&(Condition a, Condition b) { return {a.mask & b.mask}; }
    MYOPS_INLINE friend Condition operator|(Condition a, Condition b) { return {a.mask | b.mask}; }
    MYOPS_INLINE friend Condition operator~(Condition a) { return {~a.mask}; }
  };

  V lanes;

  Real() = default;
  MYOPS_INLINE Real(V value) : lanes(value) {}
  MYOPS_INLINE Real(math::Literal auto value) : lanes(value) {}

  template <class Primitive>
  [[nodiscard]] MYOPS_INLINE Real apply() const {
    if constexpr (kSubnormals) {
      return Primitive::compute_with_subnormals(lanes);
    } else {
      return Primitive::compute(lanes);
    }
  }

  MYOPS_INLINE friend Real operator+(Real a, Real b) { return a.lanes + b.lanes; }
  MYOPS_INLINE friend Real operator-(Real a, Real b) { return a.lanes - b.lanes; }
  MYOPS_INLINE friend Real operator-(Real a) { return -a.lanes; }
  MYOPS_INLINE friend Real operator*(Real a, Real b) {
    const V product = a.lanes * b.lanes;
    if constexpr (kZeroAbsorbs) return select((a.lanes == 0) | (b.lanes == 0), V(0), product);
    return product;
  }
  MYOPS_INLINE friend Real operator/(Real a, Real b) {
    const V quotient = a.lanes / b.lanes;
    if constexpr (kZeroAbsorbs) return select(a.lanes == 0, V(0), quotient);
    return quotient;
  }
  MYOPS_INLINE friend Real quick_divide(Real a, Real b) {
    if constexpr (!kShortCuts) return a / b;
    const V reciprocal = 1 / b.lanes;
    return a.lanes * mul_add(reciprocal, 0, reciprocal);  // NaN if the reciprocal overflowed.
  }
  // a / b, almost always to the bit.
  MYOPS_INLINE friend Real divide_by_reciprocal(Real a, Real b) {
    if constexpr (!kShortCuts || !instructions::kHasFma) return a / b;
    const V reciprocal = 1 / b.lanes;
    const V quotient = a.lanes * reciprocal;
    return mul_add(mul_add(-quotient, b.lanes, a.lanes), reciprocal, quotient);
  }

  MYOPS_INLINE friend Condition operator<(Real a, Real b) { return {a.lanes < b.lanes}; }
  MYOPS_INLINE friend Condition operator<=(Real a, Real b) { return {a.lanes <= b.lanes}; }
  MYOPS_INLINE friend Condition operator>(Real a, Real b) { return {b.lanes < a.lanes}; }
  MYOPS_INLINE friend Condition operator>=(Real a, Real b) { return {b.lanes <= a.lanes}; }
  MYOPS_INLINE friend Condition operator==(Real a, Real b) { return {a.lanes == b.lanes}; }
  MYOPS_INLINE friend Condition operator!=(Real a, Real b) { return {a.lanes != b.lanes}; }

  MYOPS_INLINE friend Real where(Condition c, Real a, Real b) {
    return select(c.mask, a.lanes, b.lanes);
  }
  MYOPS_INLINE friend Real pow(Real a, Real b) {
    if constexpr (kSubnormals) {
      return math::lane_by_lane<math::LibraryPow>(a.lanes, b.lanes);
    } else {
      return math::pow(a.lanes, b.lanes);
    }
  }
  MYOPS_INLINE friend Real fmod(Real a, Real b) { return math::fmod(a.lanes, b.lanes); }
};

}  // namespace myops::formula
