// Each math primitive as a function on arrays, and its reference in higher precision.
#pragma once

#include <myops/formula/primitives.h>
#include <myops/runtime/capability.h>

#include <cmath>
#include <limits>
#include <numbers>
#include <string_view>

namespace myops::testing {

inline constexpr int kBatch = 1024;

struct Primitive {
  const char* name;
  double ulps;
  void (*on_floats)(const float* x, float* y);  // Each takes kBatch elements.
  void (*on_doubles)(const double* x, double* y);
};

struct Binary {
  void (*on_floats)(const float* a, const float* b, float* y);
  void (*on_doubles)(const double* a, const double* b, double* y);
};

struct Primitives {
  Primitive all[formula::kPrimitiveCount];
  Binary pow, fmod;
};

template <class Wide>
Wide erfcx_of(Wide x) {
  if (x < 25) return std::exp(x * x) * std::erfc(x);
  Wide fraction = x;  // Laplace's continued fraction.
  for (int k = 12; k > 0; --k) fraction = x + k / (2 * fraction);
  return std::numbers::inv_sqrtpi_v<Wide> / fraction;
}

// The y >= 0 with erf(y) = p and erfc(y) = q, by Newton's method on the C library's functions.
template <class Wide>
Wide inverse_of_erf(Wide p, Wide q) {
  if (!(q > 0)) return q == 0 ? std::numeric_limits<Wide>::infinity() : NAN;
  Wide y = p < 0.5 ? p : std::sqrt(-std::log(q));
  for (int round = 0; round < 8; ++round) {
    const Wide step =
        p < 0.5 ? (p - std::erf(y)) * std::exp(y * y) : std::log(std::erfc(y) / q) * erfcx_of(y);
    y += step / (2 * std::numbers::inv_sqrtpi_v<Wide>);
  }
  return y;
}

// To a type with that many bits after the point, and that range of exponents.
template <class Wide>
Wide rounded_to(Wide x, int bits, int least, int most) {
  if (x == 0 || !std::isfinite(x)) return x;
  const int place = std::max(std::ilogb(x), least) - bits;
  const Wide nearest = std::scalbn(std::nearbyint(std::scalbn(x, -place)), place);
  return nearest != 0 && std::ilogb(nearest) > most ? x * INFINITY : nearest;
}

template <class Wide>
auto reference_of(std::string_view name) -> Wide (*)(Wide) {
  const std::pair<std::string_view, Wide (*)(Wide)> references[] = {
      {"abs", [](Wide x) { return std::abs(x); }},
      {"floor", [](Wide x) { return std::floor(x); }},
      {"exp2", [](Wide x) { return std::exp2(x); }},
      {"log2", [](Wide x) { return std::log2(x); }},
      {"log10", [](Wide x) { return std::log10(x); }},
      {"tan", [](Wide x) { return std::tan(x); }},
      {"asin", [](Wide x) { return std::asin(x); }},
      {"acos", [](Wide x) { return std::acos(x); }},
      {"asinh", [](Wide x) { return std::asinh(x); }},
      {"acosh", [](Wide x) { return std::acosh(x); }},
      {"atanh", [](Wide x) { return std::atanh(x); }},
      {"erfc", [](Wide x) { return std::erfc(x); }},
      {"round", [](Wide x) { return std::nearbyint(x); }},
      {"to_float32", [](Wide x) { return rounded_to(x, 23, -126, 127); }},
      {"to_float16", [](Wide x) { return rounded_to(x, 10, -14, 15); }},
      {"to_bfloat16", [](Wide x) { return rounded_to(x, 7, -126, 127); }},
      {"erfcx", erfcx_of<Wide>},
      {"erfinv",
       [](Wide x) { return std::copysign(inverse_of_erf(std::abs(x), 1 - std::abs(x)), x); }},
      {"ndtri",
       [](Wide x) {
         const Wide y = inverse_of_erf(std::abs(2 * x - 1), 2 * (x < 0.5 ? x : 1 - x));
         return std::copysign(y * std::numbers::sqrt2_v<Wide>, 2 * x - 1);
       }},
      {"sqrt", [](Wide x) { return std::sqrt(x); }},
      {"exp", [](Wide x) { return std::exp(x); }},
      {"bell", [](Wide x) { return std::exp(-x * x / 2); }},
      {"expm1", [](Wide x) { return std::expm1(x); }},
      {"log", [](Wide x) { return std::log(x); }},
      {"log1p", [](Wide x) { return std::log1p(x); }},
      {"sin", [](Wide x) { return std::sin(x); }},
      {"cos", [](Wide x) { return std::cos(x); }},
      {"atan", [](Wide x) { return std::atan(x); }},
      {"sinh", [](Wide x) { return std::sinh(x); }},
      {"cosh", [](Wide x) { return std::cosh(x); }},
      {"tanh", [](Wide x) { return std::tanh(x); }},
      {"sigmoid", [](Wide x) { return 1 / (1 + std::exp(-x)); }},
      {"sigmoid_complement", [](Wide x) { return 1 / (1 + std::exp(x)); }},
      {"softplus", [](Wide x) { return x > 50 ? x : std::log1p(std::exp(x)); }},
      {"erf", [](Wide x) { return std::erf(x); }},
      {"normal_cdf", [](Wide x) { return std::erfc(-x / std::sqrt(Wide{2})) / 2; }},
  };
  for (const auto& [known, reference] : references) {
    if (known == name) return reference;
  }
  return nullptr;
}

// The error in ULP. It is 0 where a subnormal result was flushed, and infinite for a wrong NaN or
// infinity.
template <class T, class Wide>
double ulp_error(T actual, Wide exact) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(exact);
  if (actual == rounded && (std::isinf(actual) || actual == exact)) return 0;
  if (std::isnan(actual) && std::isnan(exact)) return 0;
  if (!std::isfinite(actual) || !std::isfinite(rounded)) return Limits::infinity();
  if (std::abs(exact) < Limits::min() && std::abs(actual) <= Limits::min()) return 0;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(std::scalbn(std::abs(actual - exact), Limits::digits - 1 - exponent));
}

// What the primitives that square their argument may add to their bound.
inline double conditioning(std::string_view name, double x) {
  const bool squares = name == "bell" || (name == "erfc" && x > 0) ||
                       ((name == "normal_cdf" || name == "erfcx") && x < 0);
  return squares ? std::fmin(x * x, 1500.0) : 0;
}

}  // namespace myops::testing
