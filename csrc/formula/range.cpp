#include <myops/formula/axes.h>
#include <myops/formula/functions.h>
#include <myops/formula/range.h>

#include <algorithm>
#include <cmath>

namespace myops::formula {
namespace {

// For each step, the share of the type's exponents that its value may span if the inputs span all.
std::vector<double> spans_of(const Graph& graph, Arguments arguments) {
  const std::vector<bool> has_maximum =
      downstream_of(graph, [](const Step& step) { return step.operation == Operation::amax; });
  const std::vector<bool> is_shifted = downstream_of(graph, [&](const Step& step) {
    return step.operation == Operation::subtract && has_maximum[step.b] &&
           graph.steps()[step.a].operation != Operation::constant;
  });
  std::vector<double> spans;
  const auto span_of = [&](const Step& step) -> double {
    const auto [first, second, condition] = value_operands_of(step);
    const double a = first < 0 ? 0 : spans[first];
    const double b = second < 0 ? 0 : spans[second];
    if (row_of(step.operation).gives == 'c') return 0;
    if (step.operation == Operation::argument)
      return position_of(step) < arguments.inputs || position_of(step) >= arguments.arity ? 1 : 0;
    if (step.operation == Operation::multiply || step.operation == Operation::divide) return a + b;
    if (step.operation == Operation::power) {
      const Step& exponent = graph.steps()[step.b];
      return exponent.operation == Operation::constant ? a * std::abs(exponent.value) : 1;
    }
    if (step.operation != Operation::primitive || step.primitive == rows::abs)
      return std::max(a, b);
    if (step.primitive == rows::sqrt) return a / 2;
    return step.primitive == rows::exp && is_shifted[step.a] ? 0 : 1;
  };
  for (const Step& step : graph.steps()) spans.push_back(std::min(1.0, span_of(step)));
  return spans;
}

// What the table's logarithms call.
namespace on_symbols::math {
using formula::erfcx;
using formula::log;
Symbol scaled_normal_tail(Symbol x) { return 0.5 * erfcx(0.7071067811865476 * x); }
}  // namespace on_symbols::math

Symbol logarithm_of(int row, Symbol x) {
  namespace math = on_symbols::math;
#define MYOPS_LOGARITHM(name, ulps, derivative, logarithm, ...) \
  if (row == rows::name) return logarithm;
  MYOPS_FOR_EACH_PRIMITIVE(MYOPS_LOGARITHM)
#undef MYOPS_LOGARITHM
  return x;
}

}  // namespace

bool needs_whole_range(const Graph& graph, Arguments arguments, uint64_t invariant) {
  const std::vector<double> spans = spans_of(graph, arguments);
  const std::vector<bool> is_reduced =
      downstream_of(graph, [](const Step& step) { return is_reduction(step.operation); });
  const std::vector<bool> may_be_flushed = downstream_of(graph, is_flushing_primitive);
  const Axes all = staged_axes_of(graph);
  std::vector<Axes> varies;
  for (const Step& step : graph.steps())
    varies.push_back(variation_of(step, varies, all, invariant));
  return std::ranges::any_of(graph.steps(), [&](const Step& step) {
    // Factoring sums the terms before it divides them. Those of half the range leave room for that.
    if (step.operation != Operation::divide || !is_reduced[step.b] || spans[step.b] <= 0.5)
      return false;
    return (varies[step.a] & ~varies[step.b]) != 0 || may_be_flushed[step.b];
  });
}

Graph unflushed_graph(const Graph& graph) {
  ActiveRecording recording;  // NOLINT(misc-const-correctness): record() writes to it.
  return recording.finish(replay(graph, [](const Step& step, int) {
    const Symbol y = step;
    if (!is_flushing_primitive(step)) return y.step;
    const ZeroAbsorbs as_the_step_does(step.zero_absorbs);
    return where(y == 0, square(exp(0.5 * logarithm_of(step.primitive, Symbol::at(step.a)))), y)
        .step;
  }));
}

}  // namespace myops::formula
