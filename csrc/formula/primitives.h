// The functions of one argument that formulas are built from. The table below is their only list:
// loops, graphs, the evaluator, decompositions and Python all read it.
#pragma once

#include <cstdint>

// Each row has:
//   the function's name, under which `math` computes it
//   its error bound in ULP, in float and in double, for every result that is not subnormal
//   its derivative at x, where its value is y
//   if it flushes subnormal results to 0, the logarithm of those results
//   the same function of a tensor x, in ATen operators that every exporter knows
//
// Rounding x^2 adds up to x^2 ULP in bell, in normal_cdf and erfcx below zero, and in erfc above.
// Add rows at the end, since a row's number decides the canonical order of stored text.
// clang-format off
#define MYOPS_FOR_EACH_PRIMITIVE(X)                                                                \
  X(abs, 0, sign(x), kNever, x.abs())                                                              \
  X(floor, 0, 0, kNever, x.floor())                                                                \
  X(round, 0, 0, kNever, x.round())                                                                \
  X(sqrt, 0.5, 0.5 / y, kNever, x.sqrt())                                                          \
  X(exp, 1.5, y, x, x.exp())                                                                       \
  X(exp2, 2, 0.6931471805599453 * y, 0.6931471805599453 * x, x.exp2())                             \
  X(bell, 3.5, -(x * y), -0.5 * (x * x), x.mul(x).mul(-0.5).exp())                                 \
  X(expm1, 2.5, exp(x), kNever, x.expm1())                                                         \
  X(log, 1.5, 1 / x, kNever, x.log())                                                              \
  X(log2, 2.5, 1.4426950408889634 / x, kNever, x.log2())                                           \
  X(log10, 2.5, 0.4342944819032518 / x, kNever, x.log10())                                         \
  X(log1p, 2, 1 / (1 + x), kNever, x.log1p())                                                      \
  X(sin, 3, cos(x), kNever, x.sin())                                                               \
  X(cos, 3, -sin(x), kNever, x.cos())                                                              \
  X(tan, 5, 1 + y * y, kNever, x.tan())                                                            \
  X(asin, 4, 1 / sqrt((1 - x) * (1 + x)), kNever, x.asin())                                        \
  X(acos, 4, -1 / sqrt((1 - x) * (1 + x)), kNever, x.acos())                                       \
  X(atan, 2.5, 1 / (1 + x * x), kNever, x.atan())                                                  \
  X(sinh, 3.5, cosh(x), kNever, x.sinh())                                                          \
  X(cosh, 3.5, sinh(x), kNever, x.cosh())                                                          \
  X(tanh, 3, (1 - y) * (1 + y), kNever, x.tanh())                                                  \
  X(asinh, 3, 1 / sqrt(1 + x * x), kNever, x.asinh())                                              \
  X(acosh, 3, 1 / sqrt((x - 1) * (x + 1)), kNever, x.acosh())                                      \
  X(atanh, 3, 1 / ((1 - x) * (1 + x)), kNever, x.atanh())                                          \
  X(sigmoid, 3, y * sigmoid_complement(x), x, x.sigmoid())                                         \
  X(sigmoid_complement, 3, -(y * sigmoid(x)), -x, x.neg().sigmoid())                               \
  X(softplus, 3, sigmoid(x), x, at::where(x.gt(40), x, x.clamp_max(40).exp().log1p()))             \
  X(erf, 2, 1.1283791670955126 * exp(-(x * x)), kNever, x.erf())                                   \
  X(erfc, 6, -1.1283791670955126 * exp(-(x * x)), math::log(math::erfcx(x)) - x * x, x.erfc())     \
  X(erfcx, 6, 2 * x * y - 1.1283791670955126, kNever, at::special_erfcx(x))                        \
  X(erfinv, 5, 0.886226925452758 * exp(y * y), kNever, x.erfinv())                                 \
  X(normal_cdf, 6, 0.3989422804014327 * bell(x),                                                   \
    math::log(math::scaled_normal_tail(-x)) - 0.5 * (x * x),                                       \
    x.mul(-0.7071067811865476).erfc().mul(0.5))                                                    \
  X(ndtri, 6, 2.5066282746310002 * exp(0.5 * (y * y)), kNever, at::special_ndtri(x))               \
  X(to_float32, 0, 1, kNever, x.to(at::kFloat).to(x.scalar_type()))                                \
  X(to_float16, 0, 1, kNever, x.to(at::kHalf).to(x.scalar_type()))                                 \
  X(to_bfloat16, 0, 1, kNever, x.to(at::kBFloat16).to(x.scalar_type()))
// clang-format on

namespace myops::formula {

namespace rows {
enum Row : uint8_t {
#define MYOPS_ROW(name, ...) name,
  MYOPS_FOR_EACH_PRIMITIVE(MYOPS_ROW)
#undef MYOPS_ROW
      count
};
}  // namespace rows

inline constexpr int kPrimitiveCount = rows::count;

inline constexpr bool kNever = false;

// For each row, whether that primitive flushes: its logarithm is not spelled kNever.
#define MYOPS_FLUSHES(name, ulps, derivative, logarithm, ...) #logarithm[0] != 'k',
inline constexpr bool kFlushes[] = {MYOPS_FOR_EACH_PRIMITIVE(MYOPS_FLUSHES)};
#undef MYOPS_FLUSHES

// Which results of a routine a repair could change. Only those are worth testing for.
enum class Repairable : uint8_t { none, nan, non_finite };

}  // namespace myops::formula
