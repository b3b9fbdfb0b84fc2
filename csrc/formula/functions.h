// Functions composed of primitives. At a kink, each has the derivative that PyTorch gives it.
#pragma once

#include <myops/formula/primitives.h>

#include <utility>

namespace myops::formula {

// The type of `detach(x)`, for whichever of A and B is not a literal.
template <class A, class B>
using Plain = decltype(detach(std::declval<A>()) + detach(std::declval<B>()));

template <Number X>
MYOPS_INLINE auto square(X x) {
  if constexpr (X::kLevel == 0) {
    return x * x;
  } else {
    return dual<X::kLevel>(square(x.value), tangent::scale(x.tangent, x.value + x.value));
  }
}

// a / b, with one more rounding. In a formula with `zero_absorbs`, compiled loops multiply by a
// reciprocal, which is computed only once if b is a parameter. Derivatives correct the product.
MYOPS_INLINE auto divide_by_reciprocal(auto a, auto b) { return a / b; }

template <class A, class B>
MYOPS_INLINE auto quick_divide(A a, B b) {
  if constexpr (AnyDual<A, B>) {
    constexpr int L = kTopLevel<A, B>;
    return with_tangent_of_quotient(a, b, divide_by_reciprocal(value_at<L>(a), value_at<L>(b)));
  } else {
    return a / b;
  }
}

MYOPS_INLINE auto reciprocal(Number auto x) { return 1 / x; }
MYOPS_INLINE auto rsqrt(Number auto x) { return 1 / sqrt(x); }
MYOPS_INLINE auto sign(Number auto x) { return where(x > 0, 1, where(x < 0, -1, detach(x))); }
MYOPS_INLINE auto relu(Number auto x) { return where(x <= 0, 0, x); }
MYOPS_INLINE auto silu(Number auto x) { return x * sigmoid(x); }
MYOPS_INLINE auto gelu(Number auto x) { return x * normal_cdf(x); }

// (1 + tanh u) / 2 is sigmoid(2u), which does not cancel below zero.
MYOPS_INLINE auto gelu_tanh(Number auto x) {
  return x * sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * square(x)));
}

// Where a and b tie, each gets half of the derivative. A NaN in either is the result.
MYOPS_INLINE auto either(auto a_wins, auto a, auto b_wins, auto b) {
  return where(a_wins, a, where(b_wins, b, 0.5 * a + 0.5 * b));
}
template <class A, class B>
  requires Number<A> || Number<B>
MYOPS_INLINE auto minimum(A a, B b) {
  return either(a < b, a, b < a, b);
}
template <class A, class B>
  requires Number<A> || Number<B>
MYOPS_INLINE auto maximum(A a, B b) {
  return either(a > b, a, b > a, b);
}

// At a literal limit the derivative is 0; with any other limit it is shared, as in `maximum`.
MYOPS_INLINE auto clamp_min(Number auto x, math::Literal auto low) {
  return where(x <= low, low, x);
}
MYOPS_INLINE auto clamp_max(Number auto x, math::Literal auto high) {
  return where(x >= high, high, x);
}
MYOPS_INLINE auto clamp_min(Number auto x, Number auto low) { return maximum(x, low); }
MYOPS_INLINE auto clamp_max(Number auto x, Number auto high) { return minimum(x, high); }
MYOPS_INLINE auto clamp(Number auto x, auto low, auto high) {
  return clamp_max(clamp_min(x, low), high);
}

// x^N by multiplication, which is quicker and more accurate than pow.
template <int N>
MYOPS_INLINE auto power(Number auto x) {
  if constexpr (N < 0) {
    return power<-N>(1 / x);
  } else if constexpr (N == 0) {
    return decltype(detach(x))(1);
  } else if constexpr (N == 1) {
    return x;
  } else if constexpr (N % 2 == 0) {
    return square(power<N / 2>(x));
  } else {
    return power<N - 1>(x) * x;
  }
}

MYOPS_INLINE auto pow_slope_in_base(auto x, auto n) {
  return where((n == 0) & (x == 0), 0, n * pow(x, n - 1));
}
MYOPS_INLINE auto pow_slope_in_exponent(auto x, auto n, auto y) {
  return where((x == 0) & (n >= 0), 0, y * log(x));
}

template <class A, class B>
  requires AnyDual<A, B>
MYOPS_INLINE auto pow(A base, B exponent) {
  constexpr int L = kTopLevel<A, B>;
  const Plain<A, B> one = 1;
  const auto x = one * value_at<L>(base);
  const auto n = one * value_at<L>(exponent);
  const auto y = pow(x, n);
  return chain(y, base, pow_slope_in_base(x, n), exponent, pow_slope_in_exponent(x, n, y));
}

// How many times fmod took b out of a to leave `rest`.
MYOPS_INLINE auto fmod_quotient(auto a, auto b, auto rest) { return round((a - rest) / b); }

template <class A, class B>
  requires AnyDual<A, B>
MYOPS_INLINE auto fmod(A a, B b) {
  constexpr int L = kTopLevel<A, B>;
  const auto rest = fmod(value_at<L>(a), value_at<L>(b));
  return chain(rest, a, 1.0, b, -fmod_quotient(value_at<L>(a), value_at<L>(b), rest));
}

}  // namespace myops::formula
