// The functions of one argument that formulas are built from. The table below is their only list:
// loops, graphs, the evaluator, decompositions and Python all read it.
#pragma once

#include <myops/formula/dual.h>
#include <myops/formula/math/logarithm.h>
#include <myops/formula/math/normal.h>
#include <myops/formula/math/trigonometric.h>

// Each row has:
//   a type, and the function's name, under which `math` computes it
//   its error bound in ULP, in float and in double, for every result that is not subnormal
//   its derivative at x, where its value is y
//   if it flushes subnormal results to 0, the logarithm of those results
//   the same function of a tensor x, in ATen operators that every exporter knows
//
// Rounding x^2 adds up to x^2 ULP in bell, in normal_cdf and erfcx below zero, and in erfc above.
// clang-format off
#define MYOPS_FOR_EACH_PRIMITIVE(X)                                                                \
  X(AbsOf, abs, 0, sign(x), kNever, x.abs())                                                       \
  X(FloorOf, floor, 0, tangent::Zero{}, kNever, x.floor())                                         \
  X(RoundOf, round, 0, tangent::Zero{}, kNever, x.round())                                         \
  X(SqrtOf, sqrt, 0.5, 0.5 / y, kNever, x.sqrt())                                                  \
  X(ExpOf, exp, 1.5, y, x, x.exp())                                                                \
  X(Exp2Of, exp2, 2, 0.6931471805599453 * y, 0.6931471805599453 * x, x.exp2())                     \
  X(BellOf, bell, 3.5, -(x * y), -0.5 * (x * x), x.mul(x).mul(-0.5).exp())                         \
  X(Expm1Of, expm1, 2.5, exp(x), kNever, x.expm1())                                                \
  X(LogOf, log, 1.5, 1 / x, kNever, x.log())                                                       \
  X(Log2Of, log2, 2.5, 1.4426950408889634 / x, kNever, x.log2())                                   \
  X(Log10Of, log10, 2.5, 0.4342944819032518 / x, kNever, x.log10())                                \
  X(Log1pOf, log1p, 2, 1 / (1 + x), kNever, x.log1p())                                             \
  X(SinOf, sin, 3, cos(x), kNever, x.sin())                                                        \
  X(CosOf, cos, 3, -sin(x), kNever, x.cos())                                                       \
  X(TanOf, tan, 5, 1 + y * y, kNever, x.tan())                                                     \
  X(AsinOf, asin, 4, 1 / sqrt((1 - x) * (1 + x)), kNever, x.asin())                                \
  X(AcosOf, acos, 4, -1 / sqrt((1 - x) * (1 + x)), kNever, x.acos())                               \
  X(AtanOf, atan, 2.5, 1 / (1 + x * x), kNever, x.atan())                                          \
  X(SinhOf, sinh, 3.5, cosh(x), kNever, x.sinh())                                                  \
  X(CoshOf, cosh, 3.5, sinh(x), kNever, x.cosh())                                                  \
  X(TanhOf, tanh, 3, (1 - y) * (1 + y), kNever, x.tanh())                                          \
  X(AsinhOf, asinh, 3, 1 / sqrt(1 + x * x), kNever, x.asinh())                                     \
  X(AcoshOf, acosh, 3, 1 / sqrt((x - 1) * (x + 1)), kNever, x.acosh())                             \
  X(AtanhOf, atanh, 3, 1 / ((1 - x) * (1 + x)), kNever, x.atanh())                                 \
  X(SigmoidOf, sigmoid, 3, y * sigmoid_complement(x), x, x.sigmoid())                              \
  X(SigmoidComplementOf, sigmoid_complement, 3, -(y * sigmoid(x)), -x, x.neg().sigmoid())          \
  X(SoftplusOf, softplus, 3, sigmoid(x), x, at::where(x.gt(40), x, x.clamp_max(40).exp().log1p())) \
  X(ErfOf, erf, 2, 1.1283791670955126 * exp(-(x * x)), kNever, x.erf())                            \
  X(ErfcOf, erfc, 6, -1.1283791670955126 * exp(-(x * x)), math::log(math::erfcx(x)) - x * x,       \
    x.erfc())                                                                                      \
  X(ErfcxOf, erfcx, 6, 2 * x * y - 1.1283791670955126, kNever, at::special_erfcx(x))               \
  X(ErfinvOf, erfinv, 5, 0.886226925452758 * exp(y * y), kNever, x.erfinv())                       \
  X(NormalCdfOf, normal_cdf, 6, 0.3989422804014327 * bell(x),                                      \
    math::log(math::scaled_normal_tail(-x)) - 0.5 * (x * x),                                       \
    x.mul(-0.7071067811865476).erfc().mul(0.5))                                                    \
  X(NdtriOf, ndtri, 6, 2.5066282746310002 * exp(0.5 * (y * y)), kNever, at::special_ndtri(x))
// clang-format on

namespace myops::formula {

enum PrimitiveRow : uint8_t {
#define MYOPS_ROW(Type, ...) kRowOf##Type,
  MYOPS_FOR_EACH_PRIMITIVE(MYOPS_ROW)
#undef MYOPS_ROW
      kPrimitiveCount
};

inline constexpr bool kNever = false;

#define MYOPS_PRIMITIVE(Type, function, ulps, derivative, logarithm, in_aten)              \
  struct Type {                                                                            \
    static constexpr int kRow = kRowOf##Type;                                              \
    static constexpr const char* kName = #function;                                        \
    static constexpr double kUlps = (ulps);                                                \
    MYOPS_INLINE static auto compute(auto x) { return math::function(x); }                 \
    MYOPS_INLINE static auto log_of_flushed([[maybe_unused]] auto x) { return logarithm; } \
    template <class V>                                                                     \
    static constexpr bool kFlushes = std::is_same_v<decltype(log_of_flushed(V{})), V>;     \
    template <class V>                                                                     \
    MYOPS_INLINE static V compute_with_subnormals(V x) {                                   \
      if constexpr (kFlushes<V>) {                                                         \
        return math::unflushed(compute(x), log_of_flushed(x));                             \
      } else {                                                                             \
        return compute(x);                                                                 \
      }                                                                                    \
    }                                                                                      \
    template <class X, class Y>                                                            \
    MYOPS_INLINE static auto slope([[maybe_unused]] X x, [[maybe_unused]] Y y) {           \
      return derivative;                                                                   \
    }                                                                                      \
  };                                                                                       \
  template <Number X>                                                                      \
  MYOPS_INLINE auto function(X x) {                                                        \
    return x.template apply<Type>();                                                       \
  }
MYOPS_FOR_EACH_PRIMITIVE(MYOPS_PRIMITIVE)
#undef MYOPS_PRIMITIVE

template <class... Primitives>
struct PrimitiveList {};

template <class Ignored, class... Primitives>
using PrimitivesAfter = PrimitiveList<Primitives...>;

#define MYOPS_COMMA_TYPE(Type, ...) , Type
using AllPrimitives = PrimitivesAfter<void MYOPS_FOR_EACH_PRIMITIVE(MYOPS_COMMA_TYPE)>;
#undef MYOPS_COMMA_TYPE

}  // namespace myops::formula
