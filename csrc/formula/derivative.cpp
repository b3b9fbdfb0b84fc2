#include <myops/formula/change.h>
#include <myops/formula/derivative.h>
#include <myops/formula/functions.h>

#include <algorithm>
#include <map>

namespace myops::formula {
namespace {

// In more arguments than this, forward mode is not worth trying.
constexpr size_t kMostForwardDirections = 4;

Symbol symbol_at(int step) {
  Symbol symbol;
  symbol.step = step;
  return symbol;
}

// -1 if the primitive passes no gradient.
template <class Primitive>
int record_slope(int x, int y) {
  auto slope = Primitive::slope(symbol_at(x), symbol_at(y));
  if constexpr (tangent::IsZero<decltype(slope)>) {
    return -1;
  } else {
    return slope.step;
  }
}

template <class... Primitives>
constexpr auto slope_recorders(PrimitiveList<Primitives...> /*all*/) {
  return std::array{record_slope<Primitives>...};
}

// One derivative in the making. The steps that read no factor are the *core*: the formula and its
// partial derivatives. Keeping factors out of the core lets each order share the one before it, and
// lets a limit at infinity be found before the product with a gradient that may have overflowed.
class Differentiation {
 public:
  Differentiation(const Graph& graph, Arguments arguments)
      : graph_(graph),
        steps_(graph.steps()),
        arguments_(arguments),
        places_(recording_.add(graph)),
        in_rule_(graph.steps_in_rules()),
        in_core_(steps_.size()),
        is_linear_(has_linear_rules(graph)) {
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Step& step = steps_[i];
      if (step.operation == Operation::argument) step_of_argument_[position_of(step)] = i;
      in_core_[i] =
          step.operation == Operation::argument
              ? position_of(step) < arguments.arity
              : std::ranges::all_of(
                    operands_of(step), [&](int read) { return read < 0 || in_core_[read]; });
    }
  }

  Graph backward(std::span<const int> wanted, std::span<const int> given, bool forward_in_core) {
    Row gradients(steps_.size());
    for (size_t i = 0; i < given.size(); ++i) {
      Change& gradient = gradients[graph_.results()[given[i]]];
      gradient = changes_.plus(gradient, {argument(arguments_.count + i).step});
    }
    pull(gradients, /*through_core=*/false);
    std::vector<int> reached;
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (in_core_[i] && !gradients[i].is_zero()) reached.push_back(i);
    }

    Row slopes;
    const bool reverse_from_one = is_linear_ && !forward_in_core && reached.size() == 1;
    if (reverse_from_one) {
      slopes.resize(steps_.size());
      slopes[reached[0]] = Changes::one();
      pull(slopes, /*through_core=*/true);
    } else if (!forward_in_core) {
      pull(gradients, /*through_core=*/true);
    }

    Row results;
    for (const int position : wanted) {
      Change& result = results.emplace_back(at_argument(gradients, position));
      if (position >= arguments_.arity) continue;
      if (reverse_from_one) result = product(gradients[reached[0]], at_argument(slopes, position));
      if (!forward_in_core) continue;
      result = {};
      slopes = slopes_in(position);
      for (const int i : reached) result = changes_.plus(result, product(gradients[i], slopes[i]));
    }
    return finish(results);
  }

  Graph forward(std::span<const int> seeded) {
    Row tangents(steps_.size());
    for (size_t i = 0; i < seeded.size(); ++i) {
      seed(tangents, seeded[i], {argument(arguments_.count + i).step});
    }
    const auto is_own = [&](int position) { return position < arguments_.arity; };
    if (is_linear_ && std::ranges::count_if(seeded, is_own) == 1) {
      const int position = *std::ranges::find_if(seeded, is_own);
      const Change tangent = at_argument(tangents, position);
      const Row slopes = slopes_in(position);
      for (size_t i = 0; i < steps_.size(); ++i) {
        if (in_core_[i]) tangents[i] = product(tangent, slopes[i]);
      }
    } else {
      push(tangents, /*through_core=*/true);
    }
    push(tangents, /*through_core=*/false);
    return finish(at_results(tangents));
  }

  Graph partial(int position) { return finish(at_results(slopes_in(position))); }

 private:
  using Row = std::vector<Change>;  // One for each step, unless it is for each result.

  void seed(Row& row, int position, Change change) const {
    const auto found = step_of_argument_.find(position);
    if (found != step_of_argument_.end()) row[found->second] = change;
  }

  [[nodiscard]] Change at_argument(const Row& row, int position) const {
    const auto found = step_of_argument_.find(position);
    return found == step_of_argument_.end() ? Change{} : row[found->second];
  }

  [[nodiscard]] Row at_results(const Row& row) const {
    Row results;
    for (const int result : graph_.results()) results.push_back(row[result]);
    return results;
  }

  Graph finish(const Row& results) {
    std::vector<int> steps;
    for (const Change result : results) steps.push_back(Changes::step_of(result));
    return recording_.finish(steps);
  }

  // The slope's conditions are settled first, so that a NaN in the factor always gets through.
  Change product(Change factor, Change slope) {
    if (slope.is_zero()) return {};
    return changes_.times(slope.negated ? -factor : factor, Changes::selected(slope).value);
  }

  // Each core step's derivative in one argument.
  Row slopes_in(int position) {
    Row slopes(steps_.size());
    seed(slopes, position, Changes::one());
    push(slopes, /*through_core=*/true);
    return slopes;
  }

  void push(Row& tangents, bool through_core) {
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (in_core_[i] != through_core || in_rule_[i]) continue;
      for_each_edge(i, [&](int operand, auto along) {
        if (tangents[operand].is_zero()) return;
        tangents[i] = changes_.plus(tangents[i], along(tangents[operand]));
      });
    }
  }

  void pull(Row& gradients, bool through_core) {
    for (auto i = std::ssize(steps_) - 1; i >= 0; --i) {
      if (in_core_[i] != through_core || gradients[i].is_zero()) continue;
      for_each_edge(i, [&](int operand, auto along) {
        if (steps_[operand].operation == Operation::constant) return;
        gradients[operand] = changes_.plus(gradients[operand], along(gradients[i]));
      });
    }
  }

  // Calls `visit(operand, along)` for each operand that a gradient reaches. `along` multiplies a
  // change by the step's derivative in that operand, which serves both modes.
  void for_each_edge(int index, auto visit) {
    const Step& step = steps_[index];
    const Symbol a = symbol_at(step.a < 0 ? -1 : places_[step.a]);
    const Symbol b = symbol_at(step.b < 0 ? -1 : places_[step.b]);
    const Symbol y = symbol_at(places_[index]);
    const auto unchanged = [](Change change) { return change; };
    const auto times = [this](Change x, Symbol factor) { return changes_.times(x, factor.step); };
    switch (step.operation) {
      case Operation::primitive:
        visit(step.a, [&](Change change) {
          const int slope = slope_recorders(AllPrimitives{})[step.primitive](a.step, y.step);
          return slope < 0 ? Change{} : changes_.times(change, slope);
        });
        return;
      case Operation::add:
      case Operation::subtract:
        visit(step.a, unchanged);
        visit(step.b,
              [&](Change change) { return step.operation == Operation::add ? change : -change; });
        return;
      case Operation::multiply:
        visit(step.a, [&](Change change) { return times(change, step.a == step.b ? b + b : b); });
        if (step.a != step.b) visit(step.b, [&](Change change) { return times(change, a); });
        return;
      case Operation::divide:  // Never squares b, which would overflow before the derivative does.
        visit(step.a, [&](Change change) { return times(change, 1 / b); });
        visit(step.b, [&](Change change) { return -times(times(change, 1 / b), y); });
        return;
      case Operation::power:
        visit(step.a, [&](Change change) { return times(change, pow_slope_in_base(a, b)); });
        visit(step.b, [&](Change change) { return times(change, pow_slope_in_exponent(a, b, y)); });
        return;
      case Operation::fmod:
        visit(step.a, unchanged);
        visit(step.b, [&](Change change) { return -times(change, fmod_quotient(a, b, y)); });
        return;
      case Operation::maximum:
      case Operation::minimum: {
        const auto share = [&](Change change, Symbol own, Symbol other) {
          const auto loses = step.operation == Operation::maximum ? own < other : other < own;
          return Changes::only_where(times(change, where(a == b, 0.5, 1)), (~loses).step);
        };
        visit(step.a, [&](Change change) { return share(change, a, b); });
        visit(step.b, [&](Change change) { return share(change, b, a); });
        return;
      }
      case Operation::where: {
        const Symbol::Condition chosen{places_[step.c]};
        visit(step.a, [&](Change change) { return Changes::only_where(change, chosen.step); });
        visit(step.b, [&](Change change) { return Changes::only_where(change, (~chosen).step); });
        return;
      }
      case Operation::custom_gradient:
        for (int route = step.b; route >= 0; route = steps_[route].c) {
          visit(steps_[route].a, [&](Change change) { return follow(route, change, y.step); });
        }
        return;
      default:
        return;
    }
  }

  // Records a route's rule for this incoming change.
  Change follow(int route, Change change, int own_result) {
    if (!is_linear_) change = {Changes::step_of(change)};
    const int rule = steps_[route].b;
    std::map<int, int> copies;
    const auto place_of = [&](int i) { return in_rule_[i] ? copies[i] : places_[i]; };
    for (const int i : steps_of_rule(graph_, in_rule_, rule)) {
      int& copy = copies[i];
      const Step& step = steps_[i];
      if (step.operation == Operation::incoming || step.operation == Operation::own_result) {
        copy = step.operation == Operation::incoming ? change.value : own_result;
      } else if (step.operation == Operation::route) {
        const int next = step.c < 0 ? -1 : place_of(step.c);
        copy = record({Operation::route, place_of(step.a), places_[step.b], next});
      } else {
        copy = record(with_operands(step, place_of));
      }
    }
    change.value = place_of(rule);
    return change;
  }

  const Graph& graph_;
  const std::vector<Step>& steps_;
  Arguments arguments_;
  Recording recording_;
  Changes changes_{recording_};
  std::vector<int> places_;  // Of the graph's steps in the recording.
  std::vector<bool> in_rule_;
  std::vector<bool> in_core_;
  bool is_linear_;
  std::map<int, int> step_of_argument_;
};

// Roughly, in additions.
int64_t cost_of(const Graph& graph) {
  int64_t cost = 0;
  for (const Step& step : graph.steps()) cost += step.operation == Operation::primitive ? 10 : 1;
  return cost;
}

}  // namespace

Graph backward_graph(const Graph& graph, Arguments arguments, std::span<const int> wanted,
                     std::span<const int> given) {
  const auto derive = [&](bool forward_in_core) {
    return Differentiation(graph, arguments).backward(wanted, given, forward_in_core);
  };
  const size_t directions =
      std::ranges::count_if(wanted, [&](int i) { return i < arguments.arity; });
  if (directions > kMostForwardDirections || !has_linear_rules(graph)) return derive(false);
  if (directions <= 1) return derive(true);
  Graph in_reverse = derive(false);
  if (in_reverse.steps().size() * directions > kMaxSteps / 8) return in_reverse;
  Graph in_forward = derive(true);
  return std::move(cost_of(in_forward) < cost_of(in_reverse) ? in_forward : in_reverse);
}

Graph forward_graph(const Graph& graph, Arguments arguments, std::span<const int> seeded) {
  return Differentiation(graph, arguments).forward(seeded);
}

Graph scaled_graph(const Graph& graph, Arguments arguments) {
  Recording recording;
  const std::vector<int> places = recording.add(graph);
  std::vector<int> results = graph.results();
  for (int& result : results) result = (symbol_at(places[result]) * argument(arguments.count)).step;
  return recording.finish(results);
}

Graph Graph::derivative(int argument) const {
  return Differentiation(*this, {kMaxSteps, kMaxSteps}).partial(argument);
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
    switch (step.operation) {
      case Operation::add:
      case Operation::subtract:
      case Operation::where:
        stays_linear = is_multiple(step.a) && is_multiple(step.b) && is_fixed(step.c);
        break;
      case Operation::multiply:
        stays_linear = degrees[step.a] + degrees[step.b] == linear;
        break;
      case Operation::divide:
        stays_linear = degrees[step.a] == linear && is_fixed(step.b);
        break;
      default:
        break;
    }
    degrees[i] = stays_linear ? linear : other;
  }
  return true;
}

}  // namespace myops::formula
