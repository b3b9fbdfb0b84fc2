// Dual numbers: arithmetic that carries derivatives along. They nest for higher orders, and an
// operand from a lower level is a constant to the levels above it.
#pragma once

#include <myops/formula/tangent.h>

namespace myops::formula {

// A type that formulas compute with: Real, Symbol, or a Dual of either.
template <class T>
concept Number = requires { T::kLevel; };

template <class T>
inline constexpr int kLevelOf = 0;
template <Number T>
inline constexpr int kLevelOf<T> = T::kLevel;

template <class A, class B>
inline constexpr int kTopLevel = kLevelOf<A> > kLevelOf<B> ? kLevelOf<A> : kLevelOf<B>;

template <class A, class B>
concept AnyDual = (kTopLevel<A, B> > 0);

template <int Level, class Value, class Tangent>
struct Dual;

template <int Level, class Value, class Tangent>
MYOPS_INLINE Dual<Level, Value, Tangent> dual(Value value, Tangent tangent) {
  return {value, tangent};
}

template <int Level, class Value, class Tangent>
struct Dual {
  static constexpr int kLevel = Level;

  Value value;
  Tangent tangent;

  template <class Primitive>
  [[nodiscard]] MYOPS_INLINE auto apply() const {
    const auto y = value.template apply<Primitive>();
    const auto slope = Primitive::slope(value, y);
    if constexpr (tangent::IsZero<std::remove_const_t<decltype(slope)>>) {
      return y;
    } else {
      return dual<Level>(y, tangent::scale(tangent, slope));
    }
  }
};

template <int Level, class T>
MYOPS_INLINE auto value_at(T x) {
  if constexpr (kLevelOf<T> == Level) {
    return x.value;
  } else {
    return x;
  }
}

template <int Level, class T>
MYOPS_INLINE auto tangent_at([[maybe_unused]] T x) {
  if constexpr (kLevelOf<T> == Level) {
    return x.tangent;
  } else {
    return tangent::Zero{};
  }
}

// The value alone, which every derivative treats as a constant.
template <class T>
MYOPS_INLINE auto detach(T x) {
  if constexpr (kLevelOf<T> == 0) {
    return x;
  } else {
    return detach(x.value);
  }
}

// The result of a function of a and b, from its value and its two partial derivatives.
template <class A, class B>
MYOPS_INLINE auto chain(auto value, A a, auto slope_a, B b, auto slope_b) {
  constexpr int L = kTopLevel<A, B>;
  return dual<L>(value, tangent::plus(tangent::scale(tangent_at<L>(a), slope_a),
                                      tangent::scale(tangent_at<L>(b), slope_b)));
}

template <int Level, class Value, class Tangent>
MYOPS_INLINE auto operator-(Dual<Level, Value, Tangent> a) {
  return dual<Level>(-a.value, tangent::scale(a.tangent, -1.0));
}

template <class A, class B>
  requires AnyDual<A, B>
MYOPS_INLINE auto operator+(A a, B b) {
  constexpr int L = kTopLevel<A, B>;
  return dual<L>(value_at<L>(a) + value_at<L>(b),
                 tangent::plus(tangent_at<L>(a), tangent_at<L>(b)));
}

template <class A, class B>
  requires AnyDual<A, B>
MYOPS_INLINE auto operator-(A a, B b) {
  constexpr int L = kTopLevel<A, B>;
  return dual<L>(value_at<L>(a) - value_at<L>(b),
                 tangent::plus(tangent_at<L>(a), tangent::scale(tangent_at<L>(b), -1.0)));
}

template <class A, class B>
  requires AnyDual<A, B>
MYOPS_INLINE auto operator*(A a, B b) {
  constexpr int L = kTopLevel<A, B>;
  const auto x = value_at<L>(a);
  const auto y = value_at<L>(b);
  return chain(x * y, a, y, b, x);
}

// (da - q db) / b never squares b, which would overflow long before the derivative does.
template <class A, class B>
MYOPS_INLINE auto with_tangent_of_quotient(A a, B b, auto quotient) {
  constexpr int L = kTopLevel<A, B>;
  const auto change = tangent::plus(tangent_at<L>(a), tangent::scale(tangent_at<L>(b), -quotient));
  return dual<L>(quotient, tangent::scale(change, 1.0 / value_at<L>(b)));
}

template <class A, class B>
  requires AnyDual<A, B>
MYOPS_INLINE auto operator/(A a, B b) {
  constexpr int L = kTopLevel<A, B>;
  return with_tangent_of_quotient(a, b, value_at<L>(a) / value_at<L>(b));
}

// A select: nothing of the branch not taken reaches the value or a derivative.
template <class Condition, class A, class B>
  requires AnyDual<A, B>
MYOPS_INLINE auto where(Condition c, A a, B b) {
  constexpr int L = kTopLevel<A, B>;
  return dual<L>(where(c, value_at<L>(a), value_at<L>(b)),
                 tangent::choose(c, tangent_at<L>(a), tangent_at<L>(b)));
}

#define MYOPS_COMPARISON(op)                \
  template <class A, class B>               \
    requires AnyDual<A, B>                  \
  MYOPS_INLINE auto operator op(A a, B b) { \
    return detach(a) op detach(b);          \
  }
MYOPS_COMPARISON(<)
MYOPS_COMPARISON(<=)
MYOPS_COMPARISON(>)
MYOPS_COMPARISON(>=)
MYOPS_COMPARISON(==)
MYOPS_COMPARISON(!=)
#undef MYOPS_COMPARISON

}  // namespace myops::formula
