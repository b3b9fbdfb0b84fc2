// A formula as data. Running it on Symbols records a graph, which can be differentiated to any
// order and evaluated with PyTorch's own operators.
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
  where,
};

struct Step {
  Operation operation;
  int a = -1, b = -1, c = -1;  // The earlier steps that this one reads.
  double value = 0;            // A constant, or an argument's position.
  const char* primitive = "";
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
    return Step{.operation = Operation::primitive, .a = step, .primitive = Primitive::kName};
  }

  friend Symbol operator+(Symbol a, Symbol b) { return Step{Operation::add, a.step, b.step}; }
  friend Symbol operator-(Symbol a, Symbol b) { return Step{Operation::subtract, a.step, b.step}; }
  friend Symbol operator*(Symbol a, Symbol b) { return Step{Operation::multiply, a.step, b.step}; }
  friend Symbol operator/(Symbol a, Symbol b) { return Step{Operation::divide, a.step, b.step}; }
  friend Symbol operator-(Symbol a) { return a * -1; }
  friend Symbol pow(Symbol a, Symbol b) { return Step{Operation::power, a.step, b.step}; }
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
