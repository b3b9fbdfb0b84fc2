// A formula as data: the one meaning that loops, the evaluator and decompositions all follow.
#pragma once

#include <myops/formula/signature.h>
#include <myops/formula/symbol.h>

#include <array>
#include <functional>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

namespace myops::formula {

// Of any graph. Derivatives of high order can reach it.
inline constexpr int kMaxSteps = 1'000'000;

// A graph's arguments are the formula's inputs, its parameters, and then the gradients or tangents
// that a derivative multiplies by, which are its *factors*.
struct Arguments {
  int inputs;
  int arity;  // With the parameters.
  int count;  // With the factors.

  [[nodiscard]] bool is_parameter(int position) const {
    return position >= inputs && position < arity;
  }
};

// Each step reads only earlier ones, and leads to a result. The order is canonical, so equal
// formulas have equal graphs however they were recorded.
class MYOPS_API Graph {
 public:
  static Graph of(const std::function<std::vector<Symbol>()>& formula);

  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  [[nodiscard]] const std::vector<int>& results() const { return results_; }

  [[nodiscard]] bool has(Operation operation) const;

  // For each step, whether it reads `incoming` or `own_result`, and so is part of a route's rule.
  [[nodiscard]] std::vector<bool> steps_in_rules() const;

 private:
  friend class Recording;

  std::vector<Step> steps_;
  std::vector<int> results_;
};

// A graph in the making. Equal steps are shared.
class MYOPS_API Recording {
 public:
  // Drops a step that changes nothing, and puts operands in their canonical order.
  int add(Step step);
  int add_as_written(const Step& step);

  // Returns where each of the graph's steps went.
  std::vector<int> add(const Graph& graph);

  [[nodiscard]] int size() const { return static_cast<int>(steps_.size()); }
  [[nodiscard]] const Step& operator[](int step) const { return steps_[step]; }
  [[nodiscard]] bool is_constant(int step, double value) const;

  // The steps that the results depend on.
  [[nodiscard]] Graph finish(std::span<const int> results) const;

 private:
  [[nodiscard]] int shortcut(Step& step) const;
  [[nodiscard]] uint64_t hash_of(const Step& step) const;

  std::vector<Step> steps_;
  std::vector<uint64_t> hashes_;  // Of each step and all that it reads.
  std::unordered_multimap<uint64_t, int> places_;
};

// While it lives, this thread's Symbols add their steps to it.
class MYOPS_API ActiveRecording : public Recording {
 public:
  ActiveRecording();
  ActiveRecording(const ActiveRecording&) = delete;
  ActiveRecording& operator=(const ActiveRecording&) = delete;
  ~ActiveRecording();

 private:
  Recording* outer_;
};

inline Symbol argument(int position) {
  return Step{.operation = Operation::argument, .value = static_cast<double>(position)};
}

inline int position_of(const Step& argument) { return static_cast<int>(argument.value); }

// Those that a step does not have are -1.
inline std::array<int, 3> operands_of(const Step& step) { return {step.a, step.b, step.c}; }

// The steps of the rule that ends at `last`, in order. `in_rule` is from steps_in_rules().
std::set<int> steps_of_rule(const Graph& graph, const std::vector<bool>& in_rule, int last);

// The step with each operand i replaced by `places[i]`.
Step with_operands(Step step, const auto& places) {
  for (int* operand : {&step.a, &step.b, &step.c}) {
    if (*operand >= 0) *operand = places[*operand];
  }
  return step;
}

// Calls `place_of(step, index)` on each step, with its operands' own places in it. Returns the
// places of the results.
std::vector<int> replay(const Graph& graph, auto place_of) {
  std::vector<int> places;
  places.reserve(graph.steps().size());
  for (const Step& step : graph.steps()) {
    places.push_back(place_of(with_operands(step, places), static_cast<int>(places.size())));
  }
  std::vector<int> results = graph.results();
  for (int& result : results) result = places[result];
  return results;
}

// For each step, whether `holds(step)` of it or of any step that it is computed from.
std::vector<bool> downstream_of(const Graph& graph, auto holds) {
  std::vector<bool> marks;
  for (const Step& step : graph.steps()) {
    const auto is_marked = [&](int operand) { return operand >= 0 && marks[operand]; };
    marks.push_back(holds(step) || is_marked(step.a) || is_marked(step.b) || is_marked(step.c));
  }
  return marks;
}

}  // namespace myops::formula
