// A formula as data: the one meaning that loops, the evaluator and decompositions all follow.
#pragma once

#include <myops/formula/signature.h>
#include <myops/formula/symbol.h>

#include <array>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace myops::formula {

// Of any graph. Derivatives of high order can reach it.
inline constexpr int kMaxSteps = 1'000'000;

// Each step reads only earlier ones, and leads to a result. The order is canonical, so equal
// formulas have equal graphs however they were recorded.
class MYOPS_API Graph {
 public:
  static Graph of(const std::function<Symbol()>& formula);

  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  [[nodiscard]] const std::vector<int>& results() const { return results_; }

  [[nodiscard]] Graph derivative(int argument) const;
  [[nodiscard]] bool reads(int argument) const;
  [[nodiscard]] bool has(Operation operation) const;

  // The same values, without the steps that only steer gradients.
  [[nodiscard]] Graph values_only() const;

  // For each step, whether it reads `incoming` or `own_result`, and so is part of a route's rule.
  [[nodiscard]] std::vector<bool> steps_in_rules() const;

 private:
  friend class Recording;

  std::vector<Step> steps_;
  std::vector<int> results_;
};

// While it lives, this thread's Symbols add their steps to it. Equal steps are shared.
class MYOPS_API Recording {
 public:
  Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  int add(Step step);

  // Returns where each of the graph's steps went.
  std::vector<int> add(const Graph& graph);

  [[nodiscard]] const Step& operator[](int step) const { return steps_[step]; }
  [[nodiscard]] bool is_constant(int step, double value) const;

  // The steps that the results depend on.
  [[nodiscard]] Graph finish(std::span<const int> results) const;

 private:
  [[nodiscard]] int shortcut(Step& step) const;
  [[nodiscard]] uint64_t hash_of(const Step& step) const;

  Recording* outer_;
  std::vector<Step> steps_;
  std::vector<uint64_t> hashes_;  // Of each step and all that it reads.
  std::unordered_multimap<uint64_t, int> places_;
};

inline Symbol argument(int position) {
  return Step{.operation = Operation::argument, .value = static_cast<double>(position)};
}

inline int position_of(const Step& argument) { return static_cast<int>(argument.value); }

// Those that a step does not have are -1.
inline std::array<int, 3> operands_of(const Step& step) { return {step.a, step.b, step.c}; }

// The steps of the rule that ends at `last`, in order. `in_rule` is from steps_in_rules().
std::set<int> steps_of_rule(const Graph& graph, const std::vector<bool>& in_rule, int last);

// The step with each operand i replaced by `replacement(i)`.
Step with_operands(Step step, auto replacement) {
  for (int* operand : {&step.a, &step.b, &step.c}) {
    if (*operand >= 0) *operand = replacement(*operand);
  }
  return step;
}

}  // namespace myops::formula
