#include <c10/util/Exception.h>
#include <myops/formula/graph.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace myops::formula {
namespace {

thread_local Recording* current_recording = nullptr;

bool commutes(Operation operation) {
  return operation == Operation::add || operation == Operation::multiply ||
         operation == Operation::equal || operation == Operation::logical_and ||
         operation == Operation::logical_or;
}

bool are_equal(const Step& x, const Step& y) {
  return x.operation == y.operation && operands_of(x) == operands_of(y) &&
         x.primitive == y.primitive &&
         std::bit_cast<uint64_t>(x.value) == std::bit_cast<uint64_t>(y.value);
}

uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

}  // namespace

int record(const Step& step) {
  TORCH_CHECK(current_recording != nullptr, "myops: no graph is being recorded");
  return current_recording->add(step);
}

Recording::Recording() : outer_(std::exchange(current_recording, this)) {}
Recording::~Recording() { current_recording = outer_; }

bool Recording::is_constant(int step, double value) const {
  return steps_[step].operation == Operation::constant && steps_[step].value == value;
}

uint64_t Recording::hash_of(const Step& step) const {
  uint64_t hash = mix(static_cast<uint64_t>(step.operation) + 1, step.primitive << 8);
  hash = mix(hash, std::bit_cast<uint64_t>(step.value));
  for (const int operand : operands_of(step)) hash = mix(hash, operand < 0 ? 0 : hashes_[operand]);
  return hash;
}

// An earlier step with the same value and gradient, or -1. It may also simplify the step.
int Recording::shortcut(Step& step) const {
  const auto is = [&](int operand, Operation what) { return steps_[operand].operation == what; };
  switch (step.operation) {
    case Operation::multiply:
      return is_constant(step.a, 1) ? step.b : is_constant(step.b, 1) ? step.a : -1;
    case Operation::divide:
      return is_constant(step.b, 1) ? step.a : -1;
    case Operation::logical_and:
    case Operation::logical_or:
      return step.a == step.b ? step.a : -1;
    case Operation::logical_not:
      return is(step.a, Operation::logical_not) ? steps_[step.a].a : -1;
    case Operation::stop_gradient:
      return is(step.a, Operation::stop_gradient) || is(step.a, Operation::constant) ? step.a : -1;
    case Operation::where:
      if (is(step.c, Operation::logical_not)) {
        step = {Operation::where, step.b, step.a, steps_[step.c].a};
      }
      return -1;
    default:
      return -1;
  }
}

int Recording::add(Step step) {
  if (const int earlier = shortcut(step); earlier >= 0) return earlier;
  if (commutes(step.operation) && hashes_[step.b] < hashes_[step.a]) std::swap(step.a, step.b);
  const uint64_t hash = hash_of(step);
  for (auto [place, end] = places_.equal_range(hash); place != end; ++place) {
    if (are_equal(steps_[place->second], step)) return place->second;
  }
  TORCH_CHECK(steps_.size() < kMaxSteps, "myops: a formula or a derivative may have at most ",
              kMaxSteps, " steps. Split the formula, or take a derivative of lower order");
  const auto place = static_cast<int>(steps_.size());
  steps_.push_back(step);
  hashes_.push_back(hash);
  places_.emplace(hash, place);
  return place;
}

std::vector<int> Recording::add(const Graph& graph) {
  std::vector<int> places;
  places.reserve(graph.steps().size());
  for (const Step& step : graph.steps()) {
    places.push_back(add(with_operands(step, [&](int operand) { return places[operand]; })));
  }
  return places;
}

// Depth first, the deepest operand first, which keeps few values alive at once.
Graph Recording::finish(std::span<const int> results) const {
  std::vector<int> depths(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    for (const int operand : operands_of(steps_[i])) {
      if (operand >= 0) depths[i] = std::max(depths[i], depths[operand] + 1);
    }
  }
  Graph graph;
  std::vector<int> renumbered(steps_.size(), -1);
  for (const int result : results) {
    for (std::vector<int> path{result}; renumbered[result] < 0;) {
      const Step& step = steps_[path.back()];
      int next = -1;
      for (const int operand : operands_of(step)) {
        if (operand < 0 || renumbered[operand] >= 0) continue;
        if (next < 0 || depths[operand] > depths[next]) next = operand;
      }
      if (next >= 0) {
        path.push_back(next);
        continue;
      }
      renumbered[path.back()] = static_cast<int>(graph.steps_.size());
      graph.steps_.push_back(with_operands(step, [&](int i) { return renumbered[i]; }));
      path.pop_back();
    }
    graph.results_.push_back(renumbered[result]);
  }
  return graph;
}

Graph Graph::of(const std::function<Symbol()>& formula) {
  Recording recording;  // NOLINT(misc-const-correctness): record() writes to it.
  const int result = formula().step;
  return recording.finish({&result, 1});
}

bool Graph::reads(int argument) const {
  return std::ranges::any_of(steps_, [&](const Step& step) {
    return step.operation == Operation::argument && position_of(step) == argument;
  });
}

bool Graph::has(Operation operation) const {
  return std::ranges::find(steps_, operation, &Step::operation) != steps_.end();
}

Graph Graph::values_only() const {
  Recording recording;
  std::vector<int> places;
  places.reserve(steps_.size());
  for (const Step& step : steps_) {
    const bool steers =
        step.operation == Operation::stop_gradient || step.operation == Operation::custom_gradient;
    places.push_back(steers ? places[step.a]
                            : recording.add(with_operands(step, [&](int i) { return places[i]; })));
  }
  std::vector<int> results = results_;
  for (int& result : results) result = places[result];
  return recording.finish(results);
}

std::vector<bool> Graph::steps_in_rules() const {
  std::vector<bool> in_rule(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    Step step = steps_[i];
    if (step.operation == Operation::route) step.b = -1;  // A route closes its own rule.
    in_rule[i] = step.operation == Operation::incoming || step.operation == Operation::own_result ||
                 std::ranges::any_of(operands_of(step),
                                     [&](int read) { return read >= 0 && in_rule[read]; });
  }
  return in_rule;
}

std::set<int> steps_of_rule(const Graph& graph, const std::vector<bool>& in_rule, int last) {
  std::set<int> found;
  for (std::vector<int> open{last}; !open.empty();) {
    const int i = open.back();
    open.pop_back();
    if (i < 0 || !in_rule[i] || !found.insert(i).second) continue;
    const Step& step = graph.steps()[i];
    open.insert(open.end(), {step.a, step.operation == Operation::route ? -1 : step.b, step.c});
  }
  return found;
}

}  // namespace myops::formula
