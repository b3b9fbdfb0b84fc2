// The arithmetic of the gradients and tangents that differentiation pushes through a graph.
#pragma once

#include <myops/formula/graph.h>

#include <utility>

namespace myops::formula {

// A step's value, or its negative, wherever both conditions hold, and zero elsewhere. The select
// waits until the end, so a branch of `where` that is not taken cannot turn 0 * inf into NaN.
struct Change {
  int value = -1;  // -1: zero everywhere.
  bool negated = false;
  int inner = -1;  // The latest condition, or -1.
  int outer = -1;  // All the earlier ones, or -1.

  [[nodiscard]] bool is_zero() const { return value < 0; }
  Change operator-() const { return {value, !negated, inner, outer}; }
};

class Changes {
 public:
  explicit Changes(Recording& recording) : recording_(recording) {}

  static Change one() { return {Symbol(1).step}; }

  Change times(Change change, int factor) {
    if (change.is_zero()) return change;
    if (recording_.is_constant(factor, -1)) return -change;
    if (const Step step = recording_[factor]; step.operation == Operation::multiply) {
      if (recording_.is_constant(step.a, -1)) return -times(change, step.b);
      if (recording_.is_constant(step.b, -1)) return -times(change, step.a);
    }
    change.value = record({Operation::multiply, change.value, factor});
    return change;
  }

  static Change only_where(Change change, int condition) {
    if (change.is_zero() || change.inner == condition) return change;
    return {change.value, change.negated, condition, condition_of(change)};
  }

  Change plus(Change a, Change b) {
    if (a.is_zero() || b.is_zero()) return a.is_zero() ? b : a;
    if (a.inner >= 0 && b.inner >= 0 && a.outer == b.outer && are_opposite(a.inner, b.inner)) {
      return {record({Operation::where, with_sign(a), with_sign(b), a.inner}), false, a.outer};
    }
    Change sum{-1, a.negated && b.negated, a.inner, a.outer};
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

  // The same change, with no condition left.
  static Change selected(Change change) {
    if (change.inner < 0) return change;
    return {record({Operation::where, change.value, Symbol(0).step, condition_of(change)}),
            change.negated};
  }

  // Ignores the conditions.
  static int with_sign(Change change) {
    if (!change.negated) return change.value;
    return record({Operation::multiply, change.value, Symbol(-1).step});
  }

  static int step_of(Change change) {
    if (change.is_zero()) return Symbol(0).step;
    return selected({with_sign(change), false, change.inner, change.outer}).value;
  }

 private:
  static int condition_of(Change change) {
    if (change.outer < 0) return change.inner;
    return record({Operation::logical_and, change.outer, change.inner});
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
