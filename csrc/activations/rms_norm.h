#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct RMSNorm {
  static constexpr auto signature = "rms_norm(x; weight=1, eps=1e-6)";
  static constexpr auto description = "weight·x / √(mean(x²) + eps), along the last axis.";
  static constexpr auto domain = "eps >= 0";
  static constexpr int fused_orders = 2;
  static constexpr bool own_module = true;

  static auto apply(auto x, auto weight, auto eps) {
    return x * rsqrt(row_mean(square(x)) + eps) * weight;
  }
};

}  // namespace myops::activations
