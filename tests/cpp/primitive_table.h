// Each math primitive as a function on arrays, and its reference in higher precision.
#pragma once

#include <myops/runtime/capability.h>

#include <cmath>
#include <limits>
#include <string_view>

namespace myops::testing {

inline constexpr int kPrimitiveCount = 19;
inline constexpr int kBatch = 1024;

struct Primitive {
  const char* name;
  double ulps;
  void (*on_floats)(const float* x, float* y);  // Each takes kBatch elements.
  void (*on_doubles)(const double* x, double* y);
};

struct Primitives {
  Primitive all[kPrimitiveCount];
};

template <class Wide>
auto reference_of(std::string_view name) -> Wide (*)(Wide) {
  const std::pair<std::string_view, Wide (*)(Wide)> references[] = {
      {"abs", [](Wide x) { return std::abs(x); }},
      {"floor", [](Wide x) { return std::floor(x); }},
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
  return name == "bell" || (name == "normal_cdf" && x < 0) ? std::fmin(x * x, 1500.0) : 0;
}

}  // namespace myops::testing
