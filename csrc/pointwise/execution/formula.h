// A formula at run time: its graph, its compiled loops if it has any, and its name.
#pragma once

#include <myops/pointwise/execution/routine.h>

namespace myops::pointwise {

// One clause of what parameters given as numbers must satisfy, as in "sigma > 0, shift != 0".
struct Constraint {
  [[nodiscard]] bool admits(double value) const {
    if (value == limit) return admits_equal;
    return value < limit ? admits_less : admits_greater;
  }

  int position;
  double limit;
  bool admits_less, admits_equal, admits_greater;
  std::string text;  // "> 0"
};

// A name keeps its current formula alive, and so does a pass, an autograd node or a Python object.
using FormulaPointer = std::shared_ptr<const Formula>;

class Formula {
 public:
  // Each makes a formula that is now the one named `op`, as in "myops::gaussian".
  static FormulaPointer define(const std::string& op, const Definition& definition);
  static FormulaPointer define(const std::string& op, formula::Description description);

  // One with no name.
  MYOPS_API static FormulaPointer of(const formula::Description& description);

  // Null if no formula has that name.
  MYOPS_API static FormulaPointer named(std::string_view op);

  // A key is "name@version", or the whole text of a formula that has no name. A version that this
  // process has never seen is a stored program's, and means the formula of that name.
  MYOPS_API static FormulaPointer find(std::string_view key);

  // Of the formulas that have names.
  static std::vector<std::string> keys();

  // How many with no name are alive.
  MYOPS_API static int64_t unnamed_count();

  // Raises if its name has since been given to another formula.
  void check_is_current() const;

  [[nodiscard]] std::string_view name_of(int argument) const {
    return argument < signature.size ? signature.arguments[argument].name : "the gradient";
  }
  [[nodiscard]] std::span<const CompiledRoutine> compiled_routines() const {
    return definition != nullptr ? definition->routines : std::span<const CompiledRoutine>();
  }

  const formula::Description description;
  const formula::Signature signature;
  const std::string op;                // For messages.
  const std::string version;           // A hash of its text.
  const Definition* const definition;  // Null if nothing was compiled.
  const bool is_slope;
  const bool in_float64 = description.graph.has(formula::Operation::widen);
  const formula::ShapeRules shapes{description.graph};
  const Routine value;
  const uint64_t parameters_of_rows =
      value.axes == 0 ? 0 : formula::parameters_of_rows(value.graph, value.arguments);
  const std::vector<uint64_t> reached_from = formula::arguments_reached(value.graph);
  std::string key;
  std::vector<Constraint> domain;
  FormulaPointer slope;  // The derivative in terms of the result, if it is stated.

 private:
  struct Name;
  struct Registry;

  Formula(const std::string& op, formula::Description description, const Definition* definition,
          bool is_slope = false);
  static FormulaPointer give_name(std::shared_ptr<Formula> formula);

  const Name* name_ = nullptr;
};

}  // namespace myops::pointwise
