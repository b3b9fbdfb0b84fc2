#include <myops/formula/axes.h>

#include <algorithm>
#include <bit>

namespace myops::formula {
namespace {

bool is_shape_rule(const Step& step) {
  return step.operation == Operation::nonempty || step.operation == Operation::with_ndim ||
         step.operation == Operation::only_last;
}

uint64_t bit_of(const Step& argument) {
  return position_of(argument) < kMaxArguments ? uint64_t{1} << position_of(argument) : 0;
}

}  // namespace

Axes axes_of(const Graph& graph) {
  Axes axes = 0;
  for (const Step& step : graph.steps()) axes |= axes_of(step);
  return axes;
}

std::vector<Extent> extents_of(const Graph& graph) {
  std::vector<Extent> extents;
  for (const Step& step : graph.steps()) {
    Extent extent{};
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      if ((axes_of(step) >> axis & 1) != 0) {
        extent[axis] = step.operation == Operation::index ? ~uint64_t{0} : 0;
      } else if (step.operation == Operation::argument) {
        extent[axis] = bit_of(step);
      } else {
        for (const int operand : value_operands_of(step))
          extent[axis] |= operand < 0 ? 0 : extents[operand][axis];
      }
    }
    extents.push_back(extent);
  }
  return extents;
}

std::vector<bool> steps_computed(const Graph& graph) {
  std::vector<bool> is_computed(graph.steps().size());
  for (const int result : graph.results()) is_computed[result] = true;
  for (auto i = std::ssize(is_computed) - 1; i >= 0; --i) {
    for (const int operand : value_operands_of(graph.steps()[i])) {
      if (operand >= 0 && is_computed[i]) is_computed[operand] = true;
    }
  }
  return is_computed;
}

Axes variation_of(const Step& step, const std::vector<Axes>& earlier, Axes all,
                  uint64_t invariant) {
  if (step.operation == Operation::argument) return (bit_of(step) & invariant) != 0 ? 0 : all;
  if (step.operation == Operation::index) return all;
  Axes axes = 0;
  for (const int operand : value_operands_of(step)) axes |= operand < 0 ? 0 : earlier[operand];
  return axes & ~axes_of(step);
}

Axes staged_axes_of(const Graph& graph) {
  Axes axes = 0;
  for (const Step& step : graph.steps()) axes |= is_reduction(step.operation) ? axes_of(step) : 0;
  return axes != 0 ? axes : axes_of(graph);
}

uint64_t parameters_of_rows(const Graph& graph, Arguments arguments) {
  const std::vector<Step>& steps = graph.steps();
  const std::vector<bool> is_computed = steps_computed(graph);
  const Axes all = staged_axes_of(graph);
  std::vector<Axes> varies;
  std::vector<uint64_t> parameters;  // Those that a step reads, if it reads nothing else.
  std::vector<bool> reads_more;
  uint64_t of_rows = 0;
  uint64_t of_elements = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    const bool is_argument = step.operation == Operation::argument;
    const bool is_parameter = is_argument && arguments.is_parameter(position_of(step));
    varies.push_back(is_parameter ? 0 : variation_of(step, varies, all, 0));
    uint64_t read = is_parameter ? bit_of(step) : 0;
    bool more = is_argument ? !is_parameter
                            : is_reduction(step.operation) || step.operation == Operation::index;
    for (const int operand : value_operands_of(step)) {
      if (operand < 0) continue;
      read |= parameters[operand];
      more = more || reads_more[operand];
    }
    const bool scales =
        step.operation == Operation::multiply || step.operation == Operation::divide;
    if (more && is_computed[i]) {
      (varies[i] == all || scales || is_reduction(step.operation) ? of_elements : of_rows) |= read;
    }
    parameters.push_back(more ? 0 : read);
    reads_more.push_back(more);
  }
  return of_rows & ~of_elements;
}

ShapeRules::ShapeRules(const Graph& graph) : axes(axes_of(graph)) {
  if (!std::ranges::any_of(graph.steps(), is_shape_rule)) return;
  const std::vector<Extent> extents = extents_of(graph);
  for (const Step& step : graph.steps()) {
    if (step.operation == Operation::nonempty) nonempty |= static_cast<Axes>(step.value);
    if (step.operation == Operation::with_ndim) ndim = static_cast<int>(step.value);
    if (step.operation != Operation::only_last) continue;
    const auto count = static_cast<int>(step.value);
    for (uint64_t rest = extents[step.a].back(); rest != 0; rest &= rest - 1) {
      int& least = last_axes.try_emplace(std::countr_zero(rest), count).first->second;
      least = std::min(least, count);
    }
  }
}

Graph without_shape_rules(const Graph& graph) {
  if (!std::ranges::any_of(graph.steps(), is_shape_rule)) return graph;
  Recording recording;
  return recording.finish(replay(graph, [&](const Step& step, int) {
    return is_shape_rule(step) ? step.a : recording.add(step);
  }));
}

const char* fault_in_number(const Step& step) {
  if (!has_number(step.operation) || step.operation == Operation::argument ||
      step.operation == Operation::constant) {
    return nullptr;
  }
  if (step.operation == Operation::with_ndim) {
    return step.value >= 1 && step.value <= kMaxAxes ? nullptr : "ndim must be from 1 to 8";
  }
  if (step.operation == Operation::only_last) {
    return step.value >= 0 && step.value <= kMaxAxes ? nullptr : "a count of axes is at most 8";
  }
  const bool is_set_of_axes = step.value >= 1 && step.value < 1 << kMaxAxes;
  if (!is_set_of_axes) return "axes must be among the last 8";
  const bool fits = step.operation != Operation::index || std::has_single_bit(axes_of(step));
  return fits ? nullptr : "an index counts along one axis";
}

}  // namespace myops::formula
