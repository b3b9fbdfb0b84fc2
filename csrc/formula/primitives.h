// The functions of one argument that formulas are built from. Each states its derivative and its
// error bound once, and every formula inherits both.
//
// `slope(x, y)` is the derivative at x, where y is the function's value there. `kUlps` bounds the
// error in float and in double, for every input whose result is not subnormal.
#pragma once

#include <myops/formula/dual.h>
#include <myops/formula/math/logarithm.h>
#include <myops/formula/math/normal.h>
#include <myops/formula/math/trigonometric.h>

namespace myops::formula {

#define MYOPS_PRIMITIVE(Type, function, ulps, derivative)                        \
  struct Type {                                                                  \
    static constexpr const char* kName = #function;                              \
    static constexpr double kUlps = (ulps);                                      \
    MYOPS_INLINE static auto compute(auto x) { return math::function(x); }       \
    template <class X, class Y>                                                  \
    MYOPS_INLINE static auto slope([[maybe_unused]] X x, [[maybe_unused]] Y y) { \
      return derivative;                                                         \
    }                                                                            \
  };                                                                             \
  template <Number X>                                                            \
  MYOPS_INLINE auto function(X x) {                                              \
    return x.template apply<Type>();                                             \
  }

MYOPS_PRIMITIVE(AbsOf, abs, 0, sign(x))
MYOPS_PRIMITIVE(FloorOf, floor, 0, 0.0)
MYOPS_PRIMITIVE(SqrtOf, sqrt, 0.5, 0.5 / y)
MYOPS_PRIMITIVE(ExpOf, exp, 1.5, y)
// exp(-x^2 / 2), quicker than by `exp`. Rounding x^2 adds up to x^2 ULP.
MYOPS_PRIMITIVE(BellOf, bell, 3.5, -(x* y))
MYOPS_PRIMITIVE(Expm1Of, expm1, 2.5, exp(x))
MYOPS_PRIMITIVE(LogOf, log, 1.5, 1 / x)
MYOPS_PRIMITIVE(Log1pOf, log1p, 2, 1 / (1 + x))
MYOPS_PRIMITIVE(SinOf, sin, 3, cos(x))
MYOPS_PRIMITIVE(CosOf, cos, 3, -sin(x))
MYOPS_PRIMITIVE(AtanOf, atan, 2.5, 1 / (1 + x * x))
MYOPS_PRIMITIVE(SinhOf, sinh, 3.5, cosh(x))
MYOPS_PRIMITIVE(CoshOf, cosh, 3.5, sinh(x))
MYOPS_PRIMITIVE(TanhOf, tanh, 3, (1 - y) * (1 + y))
MYOPS_PRIMITIVE(SigmoidOf, sigmoid, 3, (y * sigmoid_complement(x)))
MYOPS_PRIMITIVE(SigmoidComplementOf, sigmoid_complement, 3, -(y* sigmoid(x)))
MYOPS_PRIMITIVE(SoftplusOf, softplus, 3, sigmoid(x))
MYOPS_PRIMITIVE(ErfOf, erf, 2, 1.1283791670955126 * exp(-(x * x)))
// Below zero, rounding x^2 adds up to x^2 ULP.
MYOPS_PRIMITIVE(NormalCdfOf, normal_cdf, 6, 0.3989422804014327 * exp(-0.5 * (x * x)))
#undef MYOPS_PRIMITIVE

template <class... Primitives>
struct PrimitiveList {};

using AllPrimitives = PrimitiveList<AbsOf, FloorOf, SqrtOf, ExpOf, BellOf, Expm1Of, LogOf, Log1pOf,
                                    SinOf, CosOf, AtanOf, SinhOf, CoshOf, TanhOf, SigmoidOf,
                                    SigmoidComplementOf, SoftplusOf, ErfOf, NormalCdfOf>;

}  // namespace myops::formula
