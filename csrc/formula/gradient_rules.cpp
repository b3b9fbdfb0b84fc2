#include <myops/formula/errors.h>
#include <myops/formula/functions.h>
#include <myops/formula/gradient_rules.h>

#include <algorithm>

namespace myops::formula {

int record_rule(const Graph& graph, const std::vector<bool>& in_rule, Recording& recording,
                const std::vector<int>& places, int route, int incoming, int own_result) {
  const std::vector<Step>& steps = graph.steps();
  std::vector<int> copies = places;
  for (const int i : steps_of_rule(graph, in_rule, steps[route].b)) {
    Step step = with_operands(steps[i], copies);
    if (step.operation == Operation::route) step.b = places[steps[i].b];  // Its rule is its own.
    copies[i] = step.operation == Operation::incoming     ? incoming
                : step.operation == Operation::own_result ? own_result
                                                          : recording.add(step);
  }
  return copies[steps[route].b];
}

// Zeros are added to the value, each with the slope that a route gives its target.
Graph with_plain_gradients(const Graph& graph) {
  const std::vector<Step>& steps = graph.steps();
  const std::vector<bool> in_rule = graph.steps_in_rules();
  const auto where_finite = [](Symbol x) { return where(x * 0 == 0, x, 0); };
  ActiveRecording recording;
  std::vector<int> places;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].operation != Operation::custom_gradient || in_rule[i]) {
      places.push_back(recording.add(with_operands(steps[i], places)));
      continue;
    }
    const Symbol value = detach(Symbol::at(places[steps[i].a]));
    Symbol sum = value;
    for (int route = steps[i].b; route >= 0; route = steps[route].c) {
      const int slope =
          record_rule(graph, in_rule, recording, places, route, Symbol(1).step, value.step);
      const Symbol target = where_finite(Symbol::at(places[steps[route].a]));
      sum = sum + where_finite(detach(Symbol::at(slope))) * (target - detach(target));
    }
    places.push_back(sum.step);
  }
  std::vector<int> results = graph.results();
  for (int& result : results) result = places[result];
  Recording plain;  // What is left of them is inside slopes, which have no gradient.
  return plain.finish(replay(recording.finish(results), [&](const Step& step, int) {
    return step.operation == Operation::custom_gradient ? step.a : plain.add(step);
  }));
}

// Forward mode applies a rule as it stands, and a reduced value's gradient reaches it in parts.
void check_custom_gradients(const Graph& graph) {
  const std::vector<bool> in_rule = graph.steps_in_rules();
  for (size_t i = 0; i < in_rule.size(); ++i) {
    if (!is_reduction(graph.steps()[i].operation)) continue;
    if (in_rule[i]) refuse_value("myops: a custom gradient cannot reduce the incoming gradient");
  }
  const auto reduces = [](const Step& step) { return is_reduction(step.operation); };
  if (std::ranges::any_of(graph.steps(), reduces) && !has_linear_rules(graph)) {
    refuse_value(
        "myops: beside a reduction, a custom gradient must be a multiple of the incoming one");
  }
}

bool has_linear_rules(const Graph& graph) {
  enum Degree : uint8_t { constant, linear, other };  // In the incoming gradient.
  const std::vector<Step>& steps = graph.steps();
  std::vector<Degree> degrees(steps.size(), constant);
  const auto is_multiple = [&](int i) {
    return degrees[i] == linear ||
           (steps[i].operation == Operation::constant && steps[i].value == 0);
  };
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    if (step.operation == Operation::route) {
      if (!is_multiple(step.b)) return false;
      continue;
    }
    if (step.operation == Operation::incoming) degrees[i] = linear;
    const auto is_fixed = [&](int read) { return read < 0 || degrees[read] == constant; };
    if (std::ranges::all_of(operands_of(step), is_fixed)) continue;
    bool stays_linear = false;
    if (step.operation == Operation::add || step.operation == Operation::subtract ||
        step.operation == Operation::where) {
      stays_linear = is_multiple(step.a) && is_multiple(step.b) && is_fixed(step.c);
    } else if (step.operation == Operation::multiply) {
      stays_linear = degrees[step.a] + degrees[step.b] == linear;
    } else if (step.operation == Operation::divide) {
      stays_linear = degrees[step.a] == linear && is_fixed(step.b);
    }
    degrees[i] = stays_linear ? linear : other;
  }
  return true;
}

}  // namespace myops::formula
