#pragma once

#include <myops/formula/formula.h>

namespace myops::activations {

struct LayerNorm {
  static constexpr auto signature = "layer_norm(x; weight=1, bias=0, eps=1e-5)";
  static constexpr auto description =
      "weight·(x - mean(x)) / √(var(x) + eps) + bias, along the last axis.";
  static constexpr auto domain = "eps >= 0";
  static constexpr int fused_orders = 2;
  static constexpr bool own_module = true;

  static auto apply(auto x, auto weight, auto bias, auto eps) {
    // Any shift gives the same result. After this one, a large mean loses no digits.
    const auto shifted = x - detach(row_mean(x));
    const auto mean = row_mean(shifted);
    const auto variance = row_mean(square(shifted)) - square(mean);
    return (shifted - mean) * rsqrt(variance + eps) * weight + bias;
  }
};

}  // namespace myops::activations
