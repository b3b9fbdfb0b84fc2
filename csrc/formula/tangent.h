// The tangent of a dual number. Its type records which parts are zero, since a compiler may not
// fold 0 * x. A tangent is a number, or one of the three types here.
#pragma once

#include <myops/formula/compiler.h>

#include <type_traits>

namespace myops::formula::tangent {

struct Zero {};

// A list of tangents, one for each direction. A Zero ends it.
template <class First, class Rest>
struct List {
  First first;
  Rest rest;
};

// Zero wherever `open` is false. The select waits until the end, as it does in reverse mode, so
// that sqrt(relu(x)) has the slope 0 below zero and not 0 * inf.
template <class Condition, class T>
struct Gated {
  Condition open;
  T tangent;
};

template <class T>
concept IsZero = std::is_same_v<T, Zero>;
template <class T>
concept IsList = requires(T t) { t.rest; };
template <class T>
concept IsGated = requires(T t) { t.open; };

MYOPS_INLINE Zero first(Zero /*empty*/) { return {}; }
MYOPS_INLINE Zero rest(Zero /*empty*/) { return {}; }
MYOPS_INLINE auto first(IsList auto list) { return list.first; }
MYOPS_INLINE auto rest(IsList auto list) { return list.rest; }

template <class First, class Rest>
MYOPS_INLINE List<First, Rest> join(First head, Rest tail) {
  return {head, tail};
}

template <class Condition, class T>
MYOPS_INLINE auto gate(Condition open, T t) {
  if constexpr (IsGated<T>) {
    return T{open & t.open, t.tangent};
  } else {
    return Gated<Condition, T>{open, t};
  }
}

// One direction's tangent as a number, or as a literal if it is Zero.
template <class T>
MYOPS_INLINE auto settle(T t) {
  if constexpr (IsZero<T>) {
    return 0.0;
  } else if constexpr (IsGated<T>) {
    return where(t.open, t.tangent, 0.0);
  } else {
    return t;
  }
}

template <class T, class Factor>
MYOPS_INLINE auto scale(T t, Factor factor) {
  if constexpr (IsZero<T>) {
    return t;
  } else if constexpr (IsList<T>) {
    return join(scale(t.first, factor), scale(t.rest, factor));
  } else if constexpr (IsGated<T>) {
    return gate(t.open, t.tangent * factor);
  } else {
    return t * factor;
  }
}

template <class A, class B>
MYOPS_INLINE auto plus(A a, B b) {
  if constexpr (IsZero<A>) {
    return b;
  } else if constexpr (IsZero<B>) {
    return a;
  } else if constexpr (IsList<A>) {
    return join(plus(a.first, b.first), plus(a.rest, b.rest));
  } else if constexpr (IsGated<A> && IsGated<B>) {
    return gate(a.open | b.open, settle(a) + settle(b));
  } else {
    return settle(a) + settle(b);
  }
}

template <class Condition, class A, class B>
MYOPS_INLINE auto choose(Condition c, A a, B b) {
  if constexpr (IsZero<A> && IsZero<B>) {
    return a;
  } else if constexpr (IsList<A> || IsList<B>) {
    return join(choose(c, first(a), first(b)), choose(c, rest(a), rest(b)));
  } else if constexpr (IsZero<B>) {
    return gate(c, a);
  } else if constexpr (IsGated<A> && !IsZero<B>) {
    return gate(~c | a.open, choose(c, a.tangent, b));
  } else if constexpr (IsZero<A> || IsGated<B>) {
    return choose(~c, b, a);
  } else {
    return where(c, a, b);
  }
}

}  // namespace myops::formula::tangent
