// A formula at run time: its graph, its compiled loops if it has any, and its name.
#pragma once

#include <myops/formula/text.h>
#include <myops/pointwise/definition.h>
#include <myops/pointwise/execution/domain.h>
#include <myops/pointwise/execution/routine.h>

#include <atomic>

namespace myops::pointwise {

// Formulas are never destroyed, since autograd's graphs point at them.
class Formula {
 public:
  // Each makes a formula that is now the one named `op`, as in "myops::gaussian".
  static const Formula& define(const std::string& op, const Definition& definition);
  static const Formula& define(const std::string& op, formula::Description description);

  // A key is "name@version", or the whole text of a formula that has no name. A version that this
  // process has never seen is a stored program's, and means the formula of that name.
  MYOPS_API static const Formula& find(std::string_view key);

  // Of the formulas that have names.
  static std::vector<std::string> keys();

  // Raises if its name has since been given to another formula.
  void check_is_current() const;

  [[nodiscard]] std::string_view name_of(int argument) const {
    return argument < signature.size ? signature.arguments[argument].name : "the gradient";
  }

  // Of a formula that has a definition. Null if there is no such loop.
  [[nodiscard]] const cpu::Loops* cpu_loops(LoopKind kind) const;
  [[nodiscard]] const cuda::Launchers* cuda_launchers(LoopKind kind) const;

  const formula::Description description;
  const formula::Signature signature;
  const std::string op;                // For messages.
  const std::string version;           // A hash of its text.
  const Definition* const definition;  // Null if nothing was compiled.
  const bool is_slope;
  const bool has_linear_rules;
  const bool has_custom_gradient;
  const Routine value;
  std::string key;
  std::vector<Constraint> domain;
  std::unique_ptr<const Formula> slope;  // The derivative in terms of the result, if it is stated.

 private:
  struct Name;
  struct Registry;

  Formula(const std::string& op, formula::Description description, const Definition* definition,
          bool is_slope = false);
  static std::unique_ptr<Formula> record(const std::string& op, const Definition& definition,
                                         bool is_slope);
  static const Formula& give_name(std::unique_ptr<Formula> formula);

  const std::atomic<const Formula*>* bearer_of_name_ = nullptr;
};

}  // namespace myops::pointwise
