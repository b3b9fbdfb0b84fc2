#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>
#include <myops/pointwise/execution/formula.h>

#include <algorithm>
#include <charconv>

namespace myops::pointwise {
namespace {

using Kind = Derivation::Kind;

int factors_added_by(const Derivation& derivation) {
  if (derivation.kind == Kind::backward) return static_cast<int>(derivation.results.size());
  if (derivation.kind == Kind::forward) return static_cast<int>(derivation.arguments.size());
  if (derivation.kind == Kind::laplacian) {
    return static_cast<int>(derivation.arguments.size()) * (derivation.results[0] + 1) +
           derivation.results[1];
  }
  return derivation.kind == Kind::scale ? 1 : 0;
}

bool rises_below(const Positions& positions, int end) {
  return !positions.empty() && positions.front() >= 0 && positions.back() < end &&
         std::ranges::adjacent_find(positions, std::greater_equal{}) == positions.end();
}

bool fits(const Routine& parent, const Derivation& derivation) {
  const auto& [kind, arguments, results] = derivation;
  switch (kind) {
    case Kind::backward:
      return rises_below(arguments, parent.arguments.count) &&
             rises_below(results, parent.result_count());
    case Kind::forward:
      return rises_below(arguments, parent.arguments.count) && results.empty();
    case Kind::partial:
      return arguments.size() == 1 && rises_below(arguments, parent.arguments.arity) &&
             results.empty();
    case Kind::laplacian:
      return parent.is_value() && parent.result_count() == 1 &&
             rises_below(arguments, parent.arguments.arity) && results.size() == 2 &&
             results[0] >= 0 && results[0] <= kMaxRoutineArguments &&
             (results[1] == 0 || results[1] == results[0]);
    default:
      return kind == Kind::scale && arguments.empty() && results.empty();
  }
}

formula::Graph derived_graph(const Routine& parent, const Derivation& derivation) {
  switch (derivation.kind) {
    case Kind::backward:
      return backward_graph(parent.graph, parent.arguments, derivation.arguments,
                            derivation.results);
    case Kind::forward:
      return forward_graph(parent.graph, parent.arguments, derivation.arguments);
    case Kind::partial:
      return parent.graph.derivative(derivation.arguments[0]);
    case Kind::laplacian:
      return laplacian_graph(parent.graph, parent.arguments, derivation.arguments,
                             derivation.results[0], derivation.results[1] > 0);
    default:
      return scaled_graph(parent.graph, parent.arguments);
  }
}

// Compiled loops give a factor times first derivatives.
std::optional<LoopMatch> match_loop(const Routine& parent, const Derivation& derivation) {
  const Formula& formula = parent.formula;
  if (!parent.is_value() || formula.definition == nullptr || !formula.has_linear_rules) return {};
  if (formula.is_slope) {
    return derivation.kind == Kind::scale ? std::optional(LoopMatch{LoopKind::slope, {0}})
                                          : std::nullopt;
  }
  const Positions& positions = derivation.arguments;
  if (derivation.kind != Kind::backward &&
      (derivation.kind != Kind::forward || positions.size() > 1)) {
    return {};
  }
  const bool of_inputs = positions.back() < formula.signature.inputs;
  return LoopMatch{of_inputs ? LoopKind::input_gradients : LoopKind::all_gradients, positions};
}

std::string lineage_of(const Routine& parent, const Derivation& derivation) {
  return c10::str(parent.lineage, parent.is_value() ? "" : "/", static_cast<char>(derivation.kind),
                  c10::Join(",", derivation.arguments), derivation.results.empty() ? "" : ":",
                  c10::Join(",", derivation.results));
}

// A word that is not a number becomes -1, which fits nothing.
Positions read_positions(std::string_view text) {
  Positions positions;
  while (!text.empty()) {
    const std::string_view word = formula::take_until(text, ',');
    int& position = positions.emplace_back(-1);
    if (std::from_chars(word.begin(), word.end(), position).ptr != word.end()) position = -1;
  }
  return positions;
}

}  // namespace

Routine::Routine(const Formula& formula)
    : formula(formula),
      graph(formula.description.graph),
      arguments{formula.signature.size, formula.signature.size},
      schedules(graph, arguments, formula.description.zero_absorbs) {
  analyse();
  if (formula.definition != nullptr && !formula.is_slope) loop = {LoopKind::value, {0}};
}

Routine::Routine(const Routine& parent, const Derivation& derivation)
    : formula(parent.formula),
      graph(derived_graph(parent, derivation)),
      arguments{parent.arguments.arity, parent.arguments.count + factors_added_by(derivation)},
      order(parent.order + (derivation.kind == Kind::scale ? 0 : 1)),
      lineage(lineage_of(parent, derivation)),
      schedules(graph, arguments, formula.description.zero_absorbs),
      loop(match_loop(parent, derivation)) {
  analyse();
}

void Routine::analyse() {
  reads.resize(arguments.count);
  for (const formula::Step& step : graph.steps()) {
    if (step.operation == formula::Operation::argument) reads[position_of(step)] = true;
  }
}

const Routine& Routine::derive(const Derivation& derivation) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = children_.find(derivation); found != children_.end()) {
    return *found->second;
  }
  TORCH_CHECK(fits(*this, derivation), formula.op, ": an internal call asks for a derivative that ",
              "does not fit the formula");
  const bool scales_twice = derivation.kind == Kind::scale && lineage.ends_with('s');
  TORCH_CHECK(order < kMaxOrder + (derivation.kind == Kind::scale ? 1 : 0) && !scales_twice,
              formula.op, ": derivatives go up to order ", kMaxOrder);
  TORCH_CHECK(arguments.count + factors_added_by(derivation) <= kMaxRoutineArguments, formula.op,
              ": a derivative may depend on at most ", kMaxRoutineArguments,
              " tensors. Take one of lower order");
  std::unique_ptr<const Routine> child(new Routine(*this, derivation));
  return *(children_[derivation] = std::move(child));
}

const Routine& Routine::derive(std::string_view lineage) const {
  const Routine* routine = this;
  while (!lineage.empty()) {
    std::string_view text = formula::take_until(lineage, '/');
    const auto kind = static_cast<Kind>(text.empty() ? '?' : text.front());
    text.remove_prefix(text.empty() ? 0 : 1);
    const Positions positions = read_positions(formula::take_until(text, ':'));
    routine = &routine->derive({kind, positions, read_positions(text)});
  }
  return *routine;
}

}  // namespace myops::pointwise
