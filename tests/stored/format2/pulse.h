#pragma once

#include <myops/formula/formula.h>

struct Pulse {
  static constexpr auto signature = "pulse(x; gain=1.5)";
  static constexpr bool zero_absorbs = true;
  static constexpr int fused_orders = -1;

  template <class A0, class A1>
  MYOPS_INLINE static auto apply([[maybe_unused]] A0 a0, [[maybe_unused]] A1 a1) {
    using Number [[maybe_unused]] = decltype(detach(a0));
    const auto v2 = a0 - Number(0.25);
    const auto v3 = abs(v2);
    const auto v5 = v3 + Number(1.0);
    const auto v6 = square(v5);
    const auto v11 = Number(0.0) < v2;
    const auto v12 = where(v11, Number(1.0), Number(0.0));
    const auto v13 = detach(v12);
    const auto v14 = custom_gradient(v13, gradient_to(v2, [&]([[maybe_unused]] auto grad, [[maybe_unused]] auto result) {
      const auto v8 = grad / v6;
      return v8;
    }));
    const auto v16 = a1 * a0;
    const auto v17 = tanh(v16);
    const auto v18 = v14 * v17;
    const auto v20 = type_index(a0) < Number(1.0);
    const auto v23 = where(v20, Number(-3.4028234663852886e+38), Number(-1.7976931348623157e+308));
    const auto v25 = type_index(a0) < Number(3.0);
    const auto v28 = where(v25, Number(-65504.0), Number(-3.3895313892515355e+38));
    const auto v30 = type_index(a0) < Number(2.0);
    const auto v31 = where(v30, v23, v28);
    const auto v32 = sigmoid(a0);
    const auto v33 = v32 * a0;
    const auto v34 = v33 <= v31;
    const auto v35 = where(v34, v31, v33);
    const auto v36 = v18 + v35;
    return v36;
  }
};
