#include <myops/formula/errors.h>
#include <myops/formula/graph.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace myops::formula {
namespace {

thread_local Recording* current_recording = nullptr;
thread_local bool zero_absorbs_now = false;

bool commutes(Operation operation) {
  return operation == Operation::add || operation == Operation::multiply ||
         operation == Operation::equal || operation == Operation::logical_and ||
         operation == Operation::logical_or;
}

bool are_equal(const Step& x, const Step& y) {
  return x.operation == y.operation && operands_of(x) == operands_of(y) &&
         x.primitive == y.primitive && x.zero_absorbs == y.zero_absorbs &&
         x.is_quick == y.is_quick &&
         std::bit_cast<uint64_t>(x.value) == std::bit_cast<uint64_t>(y.value);
}

uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

}  // namespace

int record(const Step& step) {
  if (current_recording == nullptr) fail("myops: no graph is being recorded");
  Step marked = step;
  marked.zero_absorbs = step.a >= 0 && (step.zero_absorbs || zero_absorbs_now);
  marked.is_quick = step.is_quick && marked.zero_absorbs;
  return current_recording->add(marked);
}

ZeroAbsorbs::ZeroAbsorbs(bool absorbs) : outer_(std::exchange(zero_absorbs_now, absorbs)) {}
ZeroAbsorbs::~ZeroAbsorbs() { zero_absorbs_now = outer_; }

ActiveRecording::ActiveRecording() : outer_(std::exchange(current_recording, this)) {}
ActiveRecording::~ActiveRecording() { current_recording = outer_; }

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
  const Operation operation = step.operation;
  const bool scales = operation == Operation::multiply || operation == Operation::divide;
  if (operation == Operation::multiply && is_constant(step.a, 1)) return step.b;
  if (scales && is_constant(step.b, 1)) return step.a;
  if (operation == Operation::logical_and || operation == Operation::logical_or) {
    return step.a == step.b ? step.a : -1;
  }
  if (operation == Operation::logical_not && is(step.a, operation)) return steps_[step.a].a;
  if (operation == Operation::stop_gradient) {
    return is(step.a, operation) || is(step.a, Operation::constant) ? step.a : -1;
  }
  if (operation == Operation::where && is(step.c, Operation::logical_not)) {
    std::swap(step.a, step.b);
    step.c = steps_[step.c].a;
  }
  return -1;
}

int Recording::add(Step step) {
  if (const int earlier = shortcut(step); earlier >= 0) return earlier;
  if (commutes(step.operation) && hashes_[step.b] < hashes_[step.a]) std::swap(step.a, step.b);
  return add_as_written(step);
}

int Recording::add_as_written(const Step& step) {
  const uint64_t hash = hash_of(step);
  for (auto [place, end] = places_.equal_range(hash); place != end; ++place) {
    if (are_equal(steps_[place->second], step)) return place->second;
  }
  const int place = size();
  if (place == kMaxSteps) {
    fail(concat("myops: a formula or a derivative may have at most ", kMaxSteps,
                " steps. Split the formula, or take a derivative of lower order"));
  }
  steps_.push_back(step);
  hashes_.push_back(hash);
  places_.emplace(hash, place);
  return place;
}

std::vector<int> Recording::add(const Graph& graph) {
  std::vector<int> places;
  places.reserve(graph.steps().size());
  for (const Step& step : graph.steps()) places.push_back(add(with_operands(step, places)));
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
      graph.steps_.push_back(with_operands(step, renumbered));
      path.pop_back();
    }
    graph.results_.push_back(renumbered[result]);
  }
  return graph;
}

Graph Graph::of(const std::function<std::vector<Symbol>()>& formula) {
  ActiveRecording recording;  // NOLINT(misc-const-correctness): record() writes to it.
  std::vector<int> results;
  for (const Symbol result : formula()) results.push_back(result.step);
  return recording.finish(results);
}

bool Graph::has(Operation operation) const {
  return std::ranges::find(steps_, operation, &Step::operation) != steps_.end();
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
