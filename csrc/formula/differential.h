// The arithmetic of the gradients and tangents that differentiation pushes through a graph.
#pragma once

#include <myops/formula/graph.h>

#include <utility>

namespace myops::formula {

// A step's value, or its negative, wherever both conditions hold, and zero elsewhere. The select
// waits until the end, so a branch of `where` that is not taken cannot turn 0 * inf into NaN.
struct Differential {
  int value = -1;  // -1: zero everywhere.
  bool negated = false;
  int inner = -1;  // The latest condition, or -1.
  int outer = -1;  // All the earlier ones, or -1.

  [[nodiscard]] bool is_zero() const { return value < 0; }
  Differential operator-() const { return {value, !negated, inner, outer}; }
};

class Differentials {
 public:
  explicit Differentials(Recording& recording) : recording_(recording) {}

  static Differential one() { return {Symbol(1).step}; }

  Differential times(Differential term, int factor) {
    if (term.is_zero()) return term;
    if (recording_.is_constant(factor, -1)) return -term;
    if (const Step step = recording_[factor]; step.operation == Operation::multiply) {
      if (recording_.is_constant(step.a, -1)) return -times(term, step.b);
      if (recording_.is_constant(step.b, -1)) return -times(term, step.a);
    }
    term.value = record({Operation::multiply, term.value, factor});
    return term;
  }

  static Differential only_where(Differential term, int condition) {
    if (term.is_zero() || term.inner == condition) return term;
    return {term.value, term.negated, condition, condition_of(term)};
  }

  Differential plus(Differential a, Differential b) {
    if (a.is_zero() || b.is_zero()) return a.is_zero() ? b : a;
    if (a.inner >= 0 && b.inner >= 0 && a.outer == b.outer && are_opposite(a.inner, b.inner)) {
      return {record({Operation::where, with_sign(a), with_sign(b), a.inner}), false, a.outer};
    }
    Differential sum{-1, a.negated && b.negated, a.inner, a.outer};
    if (a.inner != b.inner || a.outer != b.outer) {
      const bool both = a.inner >= 0 && b.inner >= 0;
      sum.inner = both ? record({Operation::logical_or, condition_of(a), condition_of(b)}) : -1;
      sum.outer = -1;
      a = selected(a);
      b = selected(b);
    }
    if (a.negated) std::swap(a, b);
    sum.value =
        record({a.negated == b.negated ? Operation::add : Operation::subtract, a.value, b.value});
    return sum;
  }

  // The same term, with no condition left.
  static Differential selected(Differential term) {
    if (term.inner < 0) return term;
    return {record({Operation::where, term.value, Symbol(0).step, condition_of(term)}),
            term.negated};
  }

  // Ignores the conditions.
  static int with_sign(Differential term) {
    if (!term.negated) return term.value;
    return record({Operation::multiply, term.value, Symbol(-1).step});
  }

  static int step_of(Differential term) {
    if (term.is_zero()) return Symbol(0).step;
    return selected({with_sign(term), false, term.inner, term.outer}).value;
  }

 private:
  static int condition_of(Differential term) {
    if (term.outer < 0) return term.inner;
    return record({Operation::logical_and, term.outer, term.inner});
  }

  [[nodiscard]] bool are_opposite(int a, int b) const {
    const auto negates = [&](int x, int y) {
      return recording_[x].operation == Operation::logical_not && recording_[x].a == y;
    };
    return negates(a, b) || negates(b, a);
  }

  Recording& recording_;
};

}  // namespace myops::formula
