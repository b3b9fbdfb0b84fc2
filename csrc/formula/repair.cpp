#include <myops/formula/axes.h>
#include <myops/formula/range.h>
#include <myops/formula/repair.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace myops::formula {
namespace {

constexpr int kWithPoleAtZero[] = {rows::log, rows::log2, rows::log10, rows::ndtri};

bool scales(const Step& step) {
  return step.operation == Operation::multiply || step.operation == Operation::divide;
}

// Whether it is an absorbing product or quotient that could make a NaN of a zero.
bool may_absorb(const Graph& graph, const Step& step) {
  const auto is_ordinary = [&](int operand) {
    const Step& read = graph.steps()[operand];
    return read.operation == Operation::constant && std::isnormal(static_cast<float>(read.value));
  };
  const bool is_square = step.operation == Operation::multiply && step.a == step.b;
  return step.zero_absorbs && scales(step) && !is_square && !is_ordinary(step.a) &&
         !is_ordinary(step.b);
}

bool may_hide_nan(const Step& step) {
  return row_of(step.operation).gives == 'c' || step.operation == Operation::power;
}

bool hides_absorbed_nan(const Graph& graph) {
  const std::vector<bool> may_differ =
      downstream_of(graph, [&](const Step& step) { return may_absorb(graph, step); });
  return std::ranges::any_of(graph.steps(), [&](const Step& step) {
    return may_hide_nan(step) && (may_differ[step.a] || (step.b >= 0 && may_differ[step.b]));
  });
}

Condition is_finite(Symbol x) { return x * 0 == 0; }

// Records the careful steps, and returns the places of their results.
class CarefulSteps {
 public:
  CarefulSteps(const Graph& graph, Arguments arguments)
      : graph_(graph), has_factor_(downstream_of(graph, [&](const Step& step) {
          return step.operation == Operation::argument && position_of(step) >= arguments.arity;
        })) {}

  std::vector<int> record_all() {
    return replay(graph_, [&](Step step, int index) {
      const Step& original = graph_.steps()[index];
      step.zero_absorbs = step.is_quick = false;
      Symbol value = step;
      int guard = kNoGuard;
      // What a reduction gives comes from outside, since a later stage reads it.
      const bool is_inside = original.zero_absorbs && axes_of(original) == 0;
      if (is_inside) {
        for (const int read : operands_of(original))
          guard = both(guard, read < 0 ? kNoGuard : guards_[read]);
      }
      if (may_absorb(graph_, original)) {
        // Only a NaN is replaced, so that autograd through a decomposition is right elsewhere.
        Condition absorbs = Symbol::at(step.a) == 0;
        if (step.operation == Operation::multiply) absorbs = absorbs | (Symbol::at(step.b) == 0);
        absorbs = absorbs & (value != value);  // NOLINT(misc-redundant-expression)
        value = where(guard == kNoGuard ? absorbs : absorbs & Condition{guard}, 0, value);
      }
      guards_.push_back(is_inside ? guard : guard_of_entry(original, value, index));
      return value.step;
    });
  }

 private:
  // A guard is the condition under which a step may absorb. Its entries are the values from outside
  // that it tests.
  static constexpr int kNoGuard = -1;

  int guard_of_entry(const Step& step, Symbol value, int index) {
    if (step.operation == Operation::constant || row_of(step.operation).gives != 'n')
      return kNoGuard;
    // NOLINTNEXTLINE(misc-redundant-expression)
    const int guard = (has_factor_[index] ? is_finite(value) : value == value).step;
    entries_of_[guard] = {guard};
    return guard;
  }

  // Equal sets of entries share a guard, so there are few of them.
  int both(int first, int second) {
    if (first == kNoGuard || second == kNoGuard || first == second) return std::max(first, second);
    std::vector<int> entries;
    std::ranges::set_union(entries_of_[first], entries_of_[second], std::back_inserter(entries));
    const auto [known, is_new] = guard_of_.try_emplace(entries);
    if (is_new) {
      known->second = (Condition{first} & Condition{second}).step;
      entries_of_[known->second] = entries;
    }
    return known->second;
  }

  const Graph& graph_;
  std::vector<bool> has_factor_;
  std::vector<int> guards_;  // For each step.
  std::map<int, std::vector<int>> entries_of_;
  std::map<std::vector<int>, int> guard_of_;
};

}  // namespace

Repairable repairable(const Graph& graph, bool products_flush) {
  const auto flushes = [](const Step& step) {
    return step.operation == Operation::power || is_flushing_primitive(step);
  };
  const std::vector<bool> may_be_flushed = downstream_of(
      graph, [&](const Step& step) { return flushes(step) || (products_flush && scales(step)); });
  // A zero in place of a subnormal number makes an infinity here, or takes another branch.
  const auto is_at_a_pole = [&](const Step& step) {
    if (step.operation == Operation::divide) return static_cast<bool>(may_be_flushed[step.b]);
    const bool has_pole = step.operation == Operation::primitive &&
                          std::ranges::count(kWithPoleAtZero, step.primitive) > 0;
    return (has_pole || may_hide_nan(step)) &&
           (may_be_flushed[step.a] || (step.b >= 0 && may_be_flushed[step.b]));
  };
  if (std::ranges::any_of(graph.steps(), is_at_a_pole) || hides_absorbed_nan(graph))
    return Repairable::non_finite;
  const bool makes_nan = std::ranges::any_of(graph.steps(), [&](const Step& step) {
    return may_absorb(graph, step) || step.is_quick || flushes(step);
  });
  return makes_nan ? Repairable::nan : Repairable::none;
}

Graph careful_graph(const Graph& graph, Arguments arguments) {
  ActiveRecording recording;  // NOLINT(misc-const-correctness): record() writes to it.
  return recording.finish(CarefulSteps(graph, arguments).record_all());
}

Graph repaired_graph(const Graph& graph, Arguments arguments) {
  const auto absorbs = [&](const Step& step) { return may_absorb(graph, step); };
  if (std::ranges::none_of(graph.steps(), absorbs)) return graph;
  ActiveRecording recording;
  std::vector<int> results = CarefulSteps(graph, arguments).record_all();

  // The careful steps differ from the plain ones only where those make a NaN. So they alone give
  // the rule's answer, unless that NaN is hidden on its way to the result.
  if (hides_absorbed_nan(graph)) {
    const std::vector<int> plain = replay(graph, [&](Step step, int) {
      step.zero_absorbs = false;
      return recording.add(step);
    });
    for (size_t r = 0; r < results.size(); ++r) {
      const Symbol first = Symbol::at(plain[r]);
      results[r] = where(is_finite(first), first, Symbol::at(results[r])).step;
    }
  }
  return recording.finish(results);
}

}  // namespace myops::formula
