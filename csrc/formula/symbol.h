// Running a formula on Symbols records its graph, one Step for each operation.
#pragma once

#include <myops/formula/vec.h>

#include <cstdint>

namespace myops::formula {

enum class Operation : uint8_t {
  argument,
  constant,
  primitive,
  add,
  subtract,
  multiply,
  divide,
  power,
  less,
  less_equal,
  equal,
  logical_and,
  logical_or,
  logical_not,
  where,  // a if c, or else b.
  fmod,
  maximum,  // Where a and b tie, each gets half of the gradient. A NaN in either is the result.
  minimum,
  stop_gradient,
  // The value of a. Its gradient goes, not to a, but along the list of routes that begins at b.
  custom_gradient,
  route,  // The step a gets the gradient that the step b computes. c is the next route, if any.
  // In what a route computes, these stand for the custom_gradient step's gradient and its value.
  incoming,
  own_result,
  type_index,  // The result's ElementType as a number, which chooses among constants.
};

struct Step {
  Operation operation;
  int a = -1, b = -1, c = -1;  // The earlier steps that this one reads.
  double value = 0;            // A constant, or an argument's position.
  int primitive = 0;           // A row of the table of primitives.
};

// Appends to the graph that this thread is recording, and returns the step's place in it.
MYOPS_API int record(const Step& step);

struct Symbol {
  static constexpr int kLevel = 0;

  struct Condition {
    int step;
    MYOPS_REFUSE_BRANCHING

    friend Condition operator&(Condition a, Condition b) {
      return {record({Operation::logical_and, a.step, b.step})};
    }
    friend Condition operator|(Condition a, Condition b) {
      return {record({Operation::logical_or, a.step, b.step})};
    }
    friend Condition operator~(Condition a) { return {record({Operation::logical_not, a.step})}; }
  };

  int step = -1;

  Symbol() = default;
  Symbol(const Step& recorded) : step(record(recorded)) {}
  Symbol(math::Literal auto value)
      : Symbol(Step{.operation = Operation::constant, .value = static_cast<double>(value)}) {}

  template <class Primitive>
  [[nodiscard]] Symbol apply() const {
    return Step{.operation = Operation::primitive, .a = step, .primitive = Primitive::kRow};
  }

  friend Symbol operator+(Symbol a, Symbol b) { return Step{Operation::add, a.step, b.step}; }
  friend Symbol operator-(Symbol a, Symbol b) { return Step{Operation::subtract, a.step, b.step}; }
  friend Symbol operator*(Symbol a, Symbol b) { return Step{Operation::multiply, a.step, b.step}; }
  friend Symbol operator/(Symbol a, Symbol b) { return Step{Operation::divide, a.step, b.step}; }
  friend Symbol operator-(Symbol a) { return a * -1; }
  friend Symbol pow(Symbol a, Symbol b) { return Step{Operation::power, a.step, b.step}; }
  friend Symbol fmod(Symbol a, Symbol b) { return Step{Operation::fmod, a.step, b.step}; }
  friend Symbol maximum(Symbol a, Symbol b) { return Step{Operation::maximum, a.step, b.step}; }
  friend Symbol minimum(Symbol a, Symbol b) { return Step{Operation::minimum, a.step, b.step}; }
  friend Symbol detach(Symbol a) { return Step{Operation::stop_gradient, a.step}; }
  // Only the evaluator and decompositions know it, so such a formula has fused_orders = -1.
  friend Symbol type_index(Symbol /*any*/) { return Step{Operation::type_index}; }
  friend Symbol where(Condition c, Symbol a, Symbol b) {
    return Step{Operation::where, a.step, b.step, c.step};
  }

  friend Condition operator<(Symbol a, Symbol b) {
    return {record({Operation::less, a.step, b.step})};
  }
  friend Condition operator<=(Symbol a, Symbol b) {
    return {record({Operation::less_equal, a.step, b.step})};
  }
  friend Condition operator==(Symbol a, Symbol b) {
    return {record({Operation::equal, a.step, b.step})};
  }
  friend Condition operator>(Symbol a, Symbol b) { return b < a; }
  friend Condition operator>=(Symbol a, Symbol b) { return b <= a; }
  friend Condition operator!=(Symbol a, Symbol b) { return ~(a == b); }
};

}  // namespace myops::formula
