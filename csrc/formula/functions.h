// Functions composed of primitives. At a kink, each has the derivative that PyTorch gives it.
#pragma once

#include <myops/formula/symbol.h>

namespace myops::formula {

inline Symbol square(Symbol x) { return x * x; }
inline Symbol reciprocal(Symbol x) { return 1 / x; }
inline Symbol rsqrt(Symbol x) { return 1 / sqrt(x); }
inline Symbol sign(Symbol x) { return where(x > 0, 1, where(x < 0, -1, detach(x))); }
inline Symbol relu(Symbol x) { return where(x <= 0, 0, x); }
inline Symbol silu(Symbol x) { return x * sigmoid(x); }
inline Symbol gelu(Symbol x) { return x * normal_cdf(x); }

// (1 + tanh u) / 2 is sigmoid(2u), which does not cancel below zero.
inline Symbol gelu_tanh(Symbol x) {
  return x * sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * square(x)));
}

// At a literal limit the derivative is 0; with any other limit it is shared, as in `maximum`.
Symbol clamp_min(Symbol x, math::Literal auto low) { return where(x <= low, low, x); }
Symbol clamp_max(Symbol x, math::Literal auto high) { return where(x >= high, high, x); }
inline Symbol clamp_min(Symbol x, Symbol low) { return maximum(x, low); }
inline Symbol clamp_max(Symbol x, Symbol high) { return minimum(x, high); }
Symbol clamp(Symbol x, auto low, auto high) { return clamp_max(clamp_min(x, low), high); }

// x^N by multiplication, which is quicker and more accurate than pow.
template <int N>
Symbol power(Symbol x) {
  if constexpr (N < 0) {
    return power<-N>(1 / x);
  } else if constexpr (N == 0) {
    return 1;
  } else if constexpr (N == 1) {
    return x;
  } else if constexpr (N % 2 == 0) {
    return square(power<N / 2>(x));
  } else {
    return power<N - 1>(x) * x;
  }
}

}  // namespace myops::formula
