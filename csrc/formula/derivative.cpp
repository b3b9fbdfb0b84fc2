#include <myops/formula/axes.h>
#include <myops/formula/custom_gradient.h>
#include <myops/formula/derivative.h>
#include <myops/formula/differential.h>
#include <myops/formula/errors.h>
#include <myops/formula/functions.h>
#include <myops/formula/gradient_rules.h>
#include <myops/formula/reductions.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace myops::formula {
namespace {

// In more arguments than this, forward mode is not worth trying.
constexpr size_t kMostForwardDirections = 5;

// Of the primitive in that row, at x, where its value is y.
Symbol slope_of(int row, [[maybe_unused]] Symbol x, [[maybe_unused]] Symbol y) {
#define MYOPS_SLOPE(name, ulps, derivative, ...) \
  if (row == rows::name) return derivative;
  MYOPS_FOR_EACH_PRIMITIVE(MYOPS_SLOPE)
#undef MYOPS_SLOPE
  fail("myops: there is no such primitive");
}

// Whether each element's gradient is a slope times the incoming one, so that the slope can be found
// first.
bool has_slopes(const Graph& graph) { return has_linear_rules(graph) && axes_of(graph) == 0; }

// One derivative in the making. The steps that read no factor are its *coefficients*: the formula
// and its partial derivatives. Keeping factors out of them lets each order share the one before it,
// and lets a limit at infinity be found before the product with a gradient that may have
// overflowed. A step's derivative has that step's zero_absorbs, and so has its product with a
// factor.
class Differentiation {
 public:
  Differentiation(const Graph& graph, Arguments arguments)
      : graph_(graph),
        steps_(graph.steps()),
        arguments_(arguments),
        places_(recording_.add(graph)),
        in_rule_(graph.steps_in_rules()),
        is_coefficient_(downstream_of(graph,
                                      [&](const Step& step) {
                                        return step.operation == Operation::argument &&
                                               position_of(step) >= arguments.arity;
                                      })),
        is_linear_(has_linear_rules(graph)),
        has_slopes_(has_slopes(graph)) {
    is_coefficient_.flip();
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (steps_[i].operation == Operation::argument) step_of_argument_[position_of(steps_[i])] = i;
    }
  }

  Graph backward(std::span<const int> wanted, std::span<const int> given, bool in_forward_mode) {
    Row gradients(steps_.size());
    for (size_t i = 0; i < given.size(); ++i) {
      Differential& gradient = gradients[graph_.results()[given[i]]];
      gradient = differentials_.plus(gradient, {argument(arguments_.count + i).step});
    }
    pull(gradients, /*in_coefficients=*/false);
    std::vector<int> reached;
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (is_coefficient_[i] && !gradients[i].is_zero()) reached.push_back(i);
    }

    Row slopes;
    const bool reverse_from_one = has_slopes_ && !in_forward_mode && reached.size() == 1;
    if (reverse_from_one) {
      slopes.resize(steps_.size());
      slopes[reached[0]] = Differentials::one();
      pull(slopes, /*in_coefficients=*/true);
    } else if (!in_forward_mode) {
      pull(gradients, /*in_coefficients=*/true);
    }

    Row results;
    for (const int position : wanted) {
      Differential& result = results.emplace_back(at_argument(gradients, position));
      if (position >= arguments_.arity) continue;
      if (reverse_from_one)
        result = product(reached[0], gradients[reached[0]], at_argument(slopes, position));
      if (!in_forward_mode) continue;
      result = {};
      slopes = slopes_in(position);
      for (const int i : reached)
        result = differentials_.plus(result, product(i, gradients[i], slopes[i]));
    }
    return finish(results);
  }

  Graph forward(std::span<const int> seeded) {
    Row tangents(steps_.size());
    for (size_t i = 0; i < seeded.size(); ++i) {
      seed(tangents, seeded[i], {argument(arguments_.count + i).step});
    }
    const auto is_own = [&](int position) { return position < arguments_.arity; };
    if (has_slopes_ && std::ranges::count_if(seeded, is_own) == 1) {
      const int position = *std::ranges::find_if(seeded, is_own);
      const Differential tangent = at_argument(tangents, position);
      const Row slopes = slopes_in(position);
      for (size_t i = 0; i < steps_.size(); ++i) {
        if (is_coefficient_[i]) tangents[i] = product(i, tangent, slopes[i]);
      }
    } else {
      push(tangents, /*in_coefficients=*/true);
    }
    push(tangents, /*in_coefficients=*/false);
    return finish(at_results(tangents));
  }

  Graph partial(int position) { return finish(at_results(slopes_in(position))); }

 private:
  using Row = std::vector<Differential>;  // One for each step, unless it is for each result.

  void seed(Row& row, int position, Differential term) const {
    const auto found = step_of_argument_.find(position);
    if (found != step_of_argument_.end()) row[found->second] = term;
  }

  [[nodiscard]] Differential at_argument(const Row& row, int position) const {
    const auto found = step_of_argument_.find(position);
    return found == step_of_argument_.end() ? Differential{} : row[found->second];
  }

  [[nodiscard]] Row at_results(const Row& row) const {
    Row results;
    for (const int result : graph_.results()) results.push_back(row[result]);
    return results;
  }

  Graph finish(const Row& results) {
    std::vector<int> steps;
    for (const Differential result : results) steps.push_back(Differentials::step_of(result));
    return recording_.finish(steps);
  }

  // The slope's conditions are settled first, so that a NaN in the factor always gets through.
  Differential product(size_t step, Differential factor, Differential slope) {
    if (slope.is_zero()) return {};
    const int selected = Differentials::selected(slope).value;
    const ZeroAbsorbs as_the_step_does(steps_[step].zero_absorbs);
    return differentials_.times(slope.negated ? -factor : factor, selected);
  }

  // Each coefficient's derivative in one argument.
  Row slopes_in(int position) {
    Row slopes(steps_.size());
    seed(slopes, position, Differentials::one());
    push(slopes, /*in_coefficients=*/true);
    return slopes;
  }

  void push(Row& tangents, bool in_coefficients) {
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (is_coefficient_[i] != in_coefficients || in_rule_[i]) continue;
      for_each_edge(i, /*in_reverse=*/false, [&](int operand, auto along) {
        if (tangents[operand].is_zero()) return;
        tangents[i] = differentials_.plus(tangents[i], along(tangents[operand]));
      });
    }
  }

  void pull(Row& gradients, bool in_coefficients) {
    for (auto i = std::ssize(steps_) - 1; i >= 0; --i) {
      if (is_coefficient_[i] != in_coefficients || gradients[i].is_zero()) continue;
      for_each_edge(i, /*in_reverse=*/true, [&](int operand, auto along) {
        if (steps_[operand].operation == Operation::constant) return;
        gradients[operand] = differentials_.plus(gradients[operand], along(gradients[i]));
      });
    }
  }

  // Calls `visit(operand, along)` for each operand that a gradient reaches. `along` multiplies a
  // term by the step's derivative in that operand. Only for `amax` do the modes differ.
  void for_each_edge(int index, bool in_reverse, auto visit) {
    const Step& step = steps_[index];
    const Symbol a = Symbol::at(step.a < 0 ? -1 : places_[step.a]);
    const Symbol b = Symbol::at(step.b < 0 ? -1 : places_[step.b]);
    const Symbol y = Symbol::at(places_[index]);
    const auto unchanged = [](Differential term) { return term; };
    const auto times = [this](Differential x, Symbol factor) {
      return differentials_.times(x, factor.step);
    };
    const ZeroAbsorbs as_the_step_does(step.zero_absorbs);
    switch (step.operation) {
      case Operation::primitive:
        visit(step.a, [&](Differential term) {
          const Symbol slope = slope_of(step.primitive, a, y);
          return recording_.is_constant(slope.step, 0) ? Differential{} : times(term, slope);
        });
        return;
      case Operation::add:
      case Operation::subtract:
        visit(step.a, unchanged);
        visit(step.b,
              [&](Differential term) { return step.operation == Operation::add ? term : -term; });
        return;
      case Operation::multiply:
        visit(step.a, [&](Differential term) { return times(term, step.a == step.b ? b + b : b); });
        if (step.a != step.b) visit(step.b, [&](Differential term) { return times(term, a); });
        return;
      case Operation::divide:  // Never squares b, which would overflow before the derivative does.
        visit(step.a, [&](Differential term) { return times(term, 1 / b); });
        visit(step.b, [&](Differential term) { return -times(times(term, 1 / b), y); });
        return;
      case Operation::power:
        visit(step.a, [&](Differential term) {
          return times(term, where((b == 0) & (a == 0), 0, b * pow(a, b - 1)));
        });
        visit(step.b, [&](Differential term) {
          return times(term, where((a == 0) & (b >= 0), 0, y * log(a)));
        });
        return;
      case Operation::fmod:
        visit(step.a, unchanged);
        visit(step.b, [&](Differential term) { return -times(term, round((a - y) / b)); });
        return;
      case Operation::maximum:
      case Operation::minimum: {
        const auto share = [&](Differential term, Symbol own, Symbol other) {
          const auto loses = step.operation == Operation::maximum ? own < other : other < own;
          return Differentials::only_where(times(term, where(a == b, 0.5, 1)), (~loses).step);
        };
        visit(step.a, [&](Differential term) { return share(term, a, b); });
        visit(step.b, [&](Differential term) { return share(term, b, a); });
        return;
      }
      case Operation::where: {
        const Condition chosen{places_[step.c]};
        visit(step.a,
              [&](Differential term) { return Differentials::only_where(term, chosen.step); });
        visit(step.b,
              [&](Differential term) { return Differentials::only_where(term, (~chosen).step); });
        return;
      }
      case Operation::custom_gradient:
        for (int route = step.b; route >= 0; route = steps_[route].c) {
          visit(steps_[route].a, [&](Differential term) { return follow(route, term, y.step); });
        }
        return;
      case Operation::mean:
      case Operation::sum:  // Each is its own transpose.
        visit(step.a, [&](Differential term) { return reduced(recording_[y.step], term); });
        return;
      case Operation::amax:
        visit(step.a, [&](Differential term) {
          // A NaN is the maximum, and has the gradient.
          const Condition wins = (a == y) | (a != a);  // NOLINT(misc-redundant-expression)
          const Symbol share = mean_over(axes_of(step), where(wins, 1, 0));
          if (!in_reverse) term = Differentials::only_where(term, wins.step);
          term = times(reduced(recording_[share.step], term), 1 / share);
          return in_reverse ? Differentials::only_where(term, wins.step) : term;
        });
        return;
      case Operation::nonempty:
      case Operation::only_last:
      case Operation::with_ndim:
      case Operation::cast:
      case Operation::narrow:
      case Operation::widen:
        visit(step.a, unchanged);
        return;
      case Operation::argument:
      case Operation::constant:
      case Operation::less:
      case Operation::less_equal:
      case Operation::equal:
      case Operation::logical_and:
      case Operation::logical_or:
      case Operation::logical_not:
      case Operation::stop_gradient:
      case Operation::route:
      case Operation::incoming:
      case Operation::own_result:
      case Operation::type_index:
      case Operation::length:
      case Operation::index:
        return;
    }
  }

  static Differential reduced(Step reduction, Differential term) {
    term = Differentials::selected(term);
    reduction.a = term.value;
    return {record(reduction), term.negated};
  }

  // Records a route's rule for this incoming term.
  Differential follow(int route, Differential term, int own_result) {
    if (!is_linear_) term = {Differentials::step_of(term)};
    term.value = record_rule(graph_, in_rule_, recording_, places_, route, term.value, own_result);
    return term;
  }

  const Graph& graph_;
  const std::vector<Step>& steps_;
  Arguments arguments_;
  ActiveRecording recording_;
  Differentials differentials_{recording_};
  std::vector<int> places_;  // Of the graph's steps in the recording.
  std::vector<bool> in_rule_;
  std::vector<bool> is_coefficient_;
  bool is_linear_;
  bool has_slopes_;
  std::map<int, int> step_of_argument_;
};

// Roughly, in additions.
int64_t cost_of(const Graph& graph) {
  int64_t cost = 0;
  for (const Step& step : graph.steps()) cost += step.operation == Operation::primitive ? 10 : 1;
  return cost;
}

// Whether forward mode is the cheaper way to the coefficients of this backward.
bool prefers_forward_mode(const Graph& graph, Arguments arguments, std::span<const int> wanted,
                          std::span<const int> given) {
  const auto derive = [&](bool in_forward_mode) {
    return Differentiation(graph, arguments).backward(wanted, given, in_forward_mode);
  };
  const size_t directions =
      std::ranges::count_if(wanted, [&](int i) { return i < arguments.arity; });
  if (directions > kMostForwardDirections || !has_slopes(graph)) return false;
  if (directions <= 1) return true;
  const Graph in_reverse = derive(false);
  return in_reverse.steps().size() * directions <= kMaxSteps / 8 &&
         cost_of(derive(true)) <= cost_of(in_reverse);
}

}  // namespace

Graph backward_graph(const Graph& graph, Arguments arguments, std::span<const int> wanted,
                     std::span<const int> given) {
  // A first derivative is found as if all inputs, or all arguments, were wanted. It is then part of
  // one of those two graphs, and their compiled loops serve it.
  std::vector<int> considered(wanted.begin(), wanted.end());
  if (arguments.count == arguments.arity) {
    considered.resize(wanted.back() < arguments.inputs ? arguments.inputs : arguments.arity);
    std::iota(considered.begin(), considered.end(), 0);
  }
  const bool in_forward_mode = prefers_forward_mode(graph, arguments, considered, given);
  return Differentiation(graph, arguments).backward(wanted, given, in_forward_mode);
}

Graph forward_graph(const Graph& graph, Arguments arguments, std::span<const int> seeded) {
  return Differentiation(graph, arguments).forward(seeded);
}

Graph partial_graph(const Graph& graph, int argument) {
  return Differentiation(graph, {0, kMaxSteps, kMaxSteps}).partial(argument);
}

Graph scaled_graph(const Graph& graph, Arguments arguments) {
  ActiveRecording recording;
  std::vector<int> results = replay(graph, [](const Step& step, int) { return record(step); });
  for (int& result : results) result = (Symbol::at(result) * argument(arguments.count)).step;
  return recording.finish(results);
}

Graph chained_graph(const Graph& slope) {
  ActiveRecording recording;
  const Symbol y = argument(0);
  const auto slope_at = [&](Symbol at) {
    const auto put = [&](const Step& step, int) {
      return record(step) == y.step ? at.step : record(step);
    };
    return Symbol::at(replay(slope, put)[0]);
  };
  const auto rule = [&](Symbol gradient, Symbol result) { return gradient * slope_at(result); };
  return recording.finish(std::vector{slope_at(custom_gradient(y, gradient_to(y, rule))).step});
}

std::vector<uint64_t> arguments_reached(const Graph& graph) {
  std::vector<uint64_t> reached;
  for (Step step : graph.steps()) {
    uint64_t own = step.operation == Operation::argument ? uint64_t{1} << position_of(step) : 0;
    if (step.operation == Operation::custom_gradient) step.a = -1;
    if (step.operation == Operation::route || step.operation == Operation::narrow) step.b = -1;
    const bool stops =
        step.operation == Operation::stop_gradient || row_of(step.operation).gives == 'c';
    for (const int operand : value_operands_of(step))
      own |= operand < 0 || stops ? 0 : reached[operand];
    reached.push_back(own);
  }
  std::vector<uint64_t> of_results;
  for (const int result : graph.results()) of_results.push_back(reached[result]);
  return of_results;
}

}  // namespace myops::formula
