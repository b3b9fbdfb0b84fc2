// Running a formula on Symbols records its graph, one Step for each operation.
#pragma once

#include <myops/formula/compiler.h>
#include <myops/formula/operations.h>
#include <myops/formula/primitives.h>

#include <concepts>

namespace myops::formula {

struct Step {
  Operation operation;
  int a = -1, b = -1, c = -1;  // The earlier steps that this one reads.
  double value = 0;            // A constant, an argument's position, or its operation's $n.
  int primitive = 0;           // A row of the table of primitives.
  // It belongs to a formula with `zero_absorbs`, or to a derivative of one. See repair.h.
  bool zero_absorbs = false;
  // Compiled loops may multiply by the divisor's reciprocal.
  bool is_quick = false;
};

// Appends to the graph that this thread is recording, and returns the step's place in it.
MYOPS_API int record(const Step& step);

// While it lives, the steps that this thread records have that `zero_absorbs`.
class MYOPS_API ZeroAbsorbs {
 public:
  explicit ZeroAbsorbs(bool absorbs);
  ZeroAbsorbs(const ZeroAbsorbs&) = delete;
  ZeroAbsorbs& operator=(const ZeroAbsorbs&) = delete;
  ~ZeroAbsorbs();

 private:
  bool outer_;
};

// What comparing Symbols gives.
struct Condition {
  int step;

  template <bool kNever = false>
  explicit operator bool() const {
    static_assert(kNever, "myops: a formula cannot branch on a value. Use where(), & and |");
    return false;
  }
};

struct Symbol {
  Symbol() = default;
  Symbol(const Step& recorded) : step(record(recorded)) {}
  Symbol(math::Literal auto value)
      : Symbol(Step{.operation = Operation::constant, .value = static_cast<double>(value)}) {}

  // One that is recorded already.
  static Symbol at(int step) {
    Symbol symbol;
    symbol.step = step;
    return symbol;
  }

  int step = -1;
};

template <class T>
concept Number = std::same_as<T, Symbol>;

inline Symbol with_number(Operation operation, int64_t number, Symbol a = {}, Symbol b = {}) {
  return Step{operation, a.step, b.step, -1, static_cast<double>(number)};
}

inline Symbol operator+(Symbol a, Symbol b) { return Step{Operation::add, a.step, b.step}; }
inline Symbol operator-(Symbol a, Symbol b) { return Step{Operation::subtract, a.step, b.step}; }
inline Symbol operator*(Symbol a, Symbol b) { return Step{Operation::multiply, a.step, b.step}; }
inline Symbol operator/(Symbol a, Symbol b) { return Step{Operation::divide, a.step, b.step}; }
inline Symbol operator-(Symbol a) { return a * -1; }
inline Symbol pow(Symbol a, Symbol b) { return Step{Operation::power, a.step, b.step}; }
inline Symbol fmod(Symbol a, Symbol b) { return Step{Operation::fmod, a.step, b.step}; }
inline Symbol maximum(Symbol a, Symbol b) { return Step{Operation::maximum, a.step, b.step}; }
inline Symbol minimum(Symbol a, Symbol b) { return Step{Operation::minimum, a.step, b.step}; }
inline Symbol detach(Symbol a) { return Step{Operation::stop_gradient, a.step}; }
inline Symbol type_index(Symbol /*any*/) { return Step{Operation::type_index}; }
inline Symbol cast_to_result_type(Symbol a) { return Step{Operation::cast, a.step}; }
inline Symbol narrow_unless_promoted(Symbol a, Symbol b) {
  return Step{Operation::narrow, a.step, b.step};
}
inline Symbol in_float64(Symbol a) { return Step{Operation::widen, a.step}; }
inline Symbol where(Condition c, Symbol a, Symbol b) {
  return Step{Operation::where, a.step, b.step, c.step};
}

// a / b, with one more rounding. In a formula with `zero_absorbs`, compiled loops multiply by a
// reciprocal, which is computed only once if b is a parameter. Derivatives correct the product.
inline Symbol quick_divide(Symbol a, Symbol b) {
  return Step{.operation = Operation::divide, .a = a.step, .b = b.step, .is_quick = true};
}

#define MYOPS_FUNCTION(name, ...)                                                         \
  inline Symbol name(Symbol x) {                                                          \
    return Step{.operation = Operation::primitive, .a = x.step, .primitive = rows::name}; \
  }
MYOPS_FOR_EACH_PRIMITIVE(MYOPS_FUNCTION)
#undef MYOPS_FUNCTION

inline Condition operator&(Condition a, Condition b) {
  return {record({Operation::logical_and, a.step, b.step})};
}
inline Condition operator|(Condition a, Condition b) {
  return {record({Operation::logical_or, a.step, b.step})};
}
inline Condition operator~(Condition a) { return {record({Operation::logical_not, a.step})}; }
inline Condition operator!(Condition a) { return ~a; }

inline Condition operator<(Symbol a, Symbol b) {
  return {record({Operation::less, a.step, b.step})};
}
inline Condition operator<=(Symbol a, Symbol b) {
  return {record({Operation::less_equal, a.step, b.step})};
}
inline Condition operator==(Symbol a, Symbol b) {
  return {record({Operation::equal, a.step, b.step})};
}
inline Condition operator>(Symbol a, Symbol b) { return b < a; }
inline Condition operator>=(Symbol a, Symbol b) { return b <= a; }
inline Condition operator!=(Symbol a, Symbol b) { return ~(a == b); }

// What `steps()` gives, with `zero_absorbs` for just those steps.
auto zero_absorbing(auto steps) {
  const ZeroAbsorbs scope(true);
  return steps();
}

}  // namespace myops::formula
