#include <myops/formula/axes.h>
#include <myops/formula/errors.h>
#include <myops/formula/lineage.h>
#include <myops/formula/taylor.h>

#include <algorithm>
#include <charconv>

namespace myops::formula {
namespace {

using Kind = Derivation::Kind;

bool rises_below(const std::vector<int>& positions, int end) {
  return !positions.empty() && positions.front() >= 0 && positions.back() < end &&
         std::ranges::adjacent_find(positions, std::greater_equal{}) == positions.end();
}

// How many factors the derivation adds, or -1 if it does not fit.
int factors_added(const DerivedGraph& parent, const Derivation& derivation) {
  const auto& [kind, positions, results] = derivation;
  const auto count = static_cast<int>(positions.size());
  const auto if_fits = [](bool fits, int factors) { return fits ? factors : -1; };
  const bool is_one_value = parent.is_value() && parent.result_count() == 1;
  if (kind != Kind::backward && kind != Kind::taylor && !results.empty()) return -1;
  if (parent.axes != 0 && kind != Kind::backward && kind != Kind::forward) return -1;
  switch (kind) {
    case Kind::backward:
      return if_fits(rises_below(positions, parent.arguments.count) &&
                         rises_below(results, parent.result_count()),
                     static_cast<int>(results.size()));
    case Kind::forward:
      return if_fits(rises_below(positions, parent.arguments.count), count);
    case Kind::partial:
      return if_fits(count == 1 && rises_below(positions, parent.arguments.arity), 0);
    case Kind::scale:
      return if_fits(count == 0 && !parent.lineage.ends_with('s'), 1);
    case Kind::chain:
      return if_fits(count == 0 && is_one_value, 0);
    case Kind::taylor: {
      const std::optional<TaylorRows> wanted = TaylorRows::read(results);
      if (!wanted || !is_one_value || !rises_below(positions, parent.arguments.arity)) return -1;
      return count * static_cast<int>(wanted->rows.size()) + wanted->weights;
    }
  }
  return -1;
}

Graph derived_graph(const DerivedGraph& parent, const Derivation& derivation) {
  const auto& [kind, positions, results] = derivation;
  switch (kind) {
    case Kind::backward:
      return backward_graph(parent.graph, parent.arguments, positions, results);
    case Kind::forward:
      return forward_graph(parent.graph, parent.arguments, positions);
    case Kind::partial:
      return partial_graph(parent.graph, positions[0]);
    case Kind::scale:
      return scaled_graph(parent.graph, parent.arguments);
    case Kind::chain:
      return chained_graph(parent.graph);
    case Kind::taylor:
      return taylor_graph(parent.graph, parent.arguments, positions,
                          TaylorRows::read(results).value_or(TaylorRows{}));
  }
  fail("myops: there is no such derivation");
}

// A word that is not a number becomes -1, which fits nothing.
std::vector<int> read_numbers(std::string_view text) {
  std::vector<int> numbers;
  while (!text.empty()) {
    const std::string_view word = take_until(text, ',');
    int& number = numbers.emplace_back(-1);
    const auto parsed = std::from_chars(word.data(), word.data() + word.size(), number);
    if (parsed.ptr != word.data() + word.size()) number = -1;
  }
  return numbers;
}

std::string joined(const std::vector<int>& numbers) {
  std::string text;
  for (const int number : numbers) text += (text.empty() ? "" : ",") + std::to_string(number);
  return text;
}

}  // namespace

std::string to_text(const Derivation& derivation) {
  const auto& [kind, positions, results] = derivation;
  const std::string more = joined(results);
  return static_cast<char>(kind) + joined(positions) + (more.empty() ? "" : ":") + more;
}

Derivation take_derivation(std::string_view& lineage) {
  std::string_view text = take_until(lineage, '/');
  Derivation derivation{static_cast<Kind>(text.empty() ? '?' : text.front())};
  text.remove_prefix(text.empty() ? 0 : 1);
  derivation.arguments = read_numbers(take_until(text, ':'));
  derivation.results = read_numbers(text);
  // Version 2 wrote a Laplacian's rows as its directions and its weights.
  const std::vector<int> more = derivation.results;
  if (static_cast<char>(derivation.kind) == 'l' && more.size() == 2 && more[0] >= 0 &&
      more[0] <= kMaxRoutineArguments && (more[1] == 0 || more[1] == more[0])) {
    return {Kind::taylor, derivation.arguments, TaylorRows::of_laplacian(more[0], more[1] > 0)};
  }
  return derivation;
}

DerivedGraph::DerivedGraph(const Description& formula)
    : graph(without_shape_rules(formula.graph)), axes(axes_of(graph)) {
  const Signature signature(formula.signature);
  arguments = {signature.inputs, signature.size, signature.size};
}

DerivedGraph::DerivedGraph(const DerivedGraph& parent, const Derivation& derivation,
                           std::string_view op)
    : arguments(parent.arguments),
      order(parent.order + (derivation.kind == Kind::scale ? 0 : 1)),
      lineage(parent.lineage + (parent.is_value() ? "" : "/") + to_text(derivation)) {
  const int factors = factors_added(parent, derivation);
  if (factors < 0) {
    fail(concat(op, ": an internal call asks for a derivative that does not fit the formula"));
  }
  if (order > kMaxOrder) fail(concat(op, ": derivatives go up to order ", kMaxOrder));
  arguments.count += factors;
  if (arguments.count > kMaxRoutineArguments) {
    fail(concat(op, ": a derivative may depend on at most ", kMaxRoutineArguments,
                " tensors. Take one of lower order"));
  }
  graph = derived_graph(parent, derivation);
  axes = axes_of(graph);
  if (derivation.kind == Kind::backward) gradients_in = derivation.arguments;
}

}  // namespace myops::formula
