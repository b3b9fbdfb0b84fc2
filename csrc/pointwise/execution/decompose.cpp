#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/special_erfcx.h>
#include <ATen/ops/special_ndtri.h>
#include <ATen/ops/where.h>
#include <myops/formula/gradient_rules.h>
#include <myops/formula/repair.h>
#include <myops/pointwise/execution/compute.h>
#include <myops/pointwise/execution/lengths.h>
#include <myops/runtime/dispatch_keys.h>

namespace myops::pointwise {
namespace {

using formula::operands_of;
using formula::Operation;
using formula::Step;

#define MYOPS_IN_ATEN(name, ulps, derivative, logarithm, in_aten) \
  [](const at::Tensor& x) { return in_aten; },
constexpr at::Tensor (*kPrimitivesInAten[])(const at::Tensor&) = {
    MYOPS_FOR_EACH_PRIMITIVE(MYOPS_IN_ATEN)};
#undef MYOPS_IN_ATEN

// Whether these operators may yet be differentiated, now or in a traced graph.
bool is_watched() { return has_dispatch_modes() || !is_below_autograd(); }

// The pass's numbers become constants, and so most products need no repair.
formula::Graph graph_to_trace(const Pass& pass, const formula::Graph& graph) {
  formula::Recording recording;
  const auto with_numbers = recording.finish(replay(graph, [&](const Step& step, int) {
    if (step.operation != Operation::argument) return recording.add(step);
    const auto& [tensor, number] = pass.arguments[position_of(step)];
    return recording.add(
        tensor.defined() ? step : Step{.operation = Operation::constant, .value = number});
  }));
  return repaired_graph(with_numbers, pass.routine->arguments);
}

// A tensor lacks the axes that it does not vary along, or has the size 1 there.
at::Tensor along_axes(const Pass& pass, const Step& step, const at::Tensor& a,
                      const std::vector<formula::Extent>& extents, at::TensorOptions options) {
  const formula::Axes axes = axes_of(step);
  const auto shape = broadcast_shape<c10::SymInt>(pass);
  if (step.operation == Operation::index) return index_along(pass, shape, axes, options);
  const auto length = [&] {
    return length_along(pass, shape, axes, extents[shape_operand_of(step)]);
  };
  if (step.operation == Operation::length) return at::scalar_tensor(1, options).mul(length());
  const at::DimVector dims = dims_of(axes, a.dim());
  const auto count = count_along(a.sym_sizes(), axes);
  if (step.operation == Operation::sum && !dims.empty() && known_equal(count, length())) {
    return a.sum(dims, /*keepdim=*/true);
  }
  // An empty row has no maximum, and no result reads one.
  const bool is_maximum = step.operation == Operation::amax && !known_equal(count, 0);
  const at::Tensor reduced = dims.empty() ? a.clone()
                             : is_maximum ? a.amax(dims, /*keepdim=*/true)
                                          : a.mean(dims, /*keepdim=*/true);
  return step.operation == Operation::sum ? reduced.mul(length()) : reduced;
}

at::Tensor in_aten(const Pass& pass, const Step& step, at::TensorList values,
                   const std::vector<formula::Extent>& extents, at::TensorOptions options) {
  const at::Tensor& a = values[std::max(step.a, 0)];
  const at::Tensor& b = values[std::max(step.b, 0)];
  switch (step.operation) {
    case Operation::argument:
      return pass.arguments[position_of(step)].tensor.to(options);
    case Operation::constant:  // scalar_tensor would refuse to round a huge number to infinity.
      return at::scalar_tensor(
          options.dtype() == at::kFloat ? static_cast<float>(step.value) : step.value, options);
    case Operation::primitive:
      return kPrimitivesInAten[step.primitive](a);
    case Operation::add:
      return a.add(b);
    case Operation::subtract:
      return a.sub(b);
    case Operation::multiply:
      return a.mul(b);
    case Operation::divide:
      return a.div(b);
    case Operation::power:
      return a.pow(b);
    case Operation::fmod:
      return a.fmod(b);
    case Operation::maximum:
      return a.maximum(b);
    case Operation::minimum:
      return a.minimum(b);
    case Operation::less:
      return a.lt(b);
    case Operation::less_equal:
      return a.le(b);
    case Operation::equal:
      return a.eq(b);
    case Operation::logical_and:
      return a.logical_and(b);
    case Operation::logical_or:
      return a.logical_or(b);
    case Operation::logical_not:
      return a.logical_not();
    case Operation::where:
      return at::where(values[step.c], a, b);
    case Operation::stop_gradient:
      return a.detach();
    case Operation::mean:
    case Operation::sum:
    case Operation::amax:
    case Operation::length:
    case Operation::index:
      return along_axes(pass, step, a, extents, options);
    case MYOPS_LOWERED_AWAY:
      break;
  }
  TORCH_CHECK(false, "myops: a decomposition was given a graph that is not lowered");
}

// Each result is a tensor of its own.
Tensors run_in_aten(const Pass& pass, const formula::Graph& given, at::TensorOptions options) {
  const formula::Graph graph = graph_to_trace(pass, given);
  const std::vector<Step>& steps = graph.steps();
  std::vector<size_t> last_use(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const int operand : operands_of(steps[i])) {
      if (operand >= 0) last_use[operand] = i;
    }
  }
  for (const int result : graph.results()) last_use[result] = steps.size();
  std::vector<at::Tensor> values(steps.size());
  const std::vector<bool> is_computed = steps_computed(graph);
  const auto extents = pass.routine->axes != 0 ? extents_of(graph) : std::vector<formula::Extent>();
  for (size_t i = 0; i < steps.size(); ++i) {
    if (is_computed[i]) values[i] = in_aten(pass, steps[i], values, extents, options);
    for (const int operand : operands_of(steps[i])) {
      if (operand >= 0 && last_use[operand] == i) values[operand].reset();
    }
  }
  Tensors results;
  for (const int result : graph.results()) {
    const Operation last = steps[result].operation;
    const bool is_shared = last == Operation::argument || last == Operation::stop_gradient ||
                           std::ranges::count(graph.results(), result) > 1;
    results.push_back(is_shared ? values[result].clone() : values[result]);
  }
  return results;
}

at::Tensor summed_as_result(const Pass& pass, int result, at::Tensor values) {
  if (const int spec = pass.result_specs[result]; spec >= 0) {
    // at::sum_to ends in a view, which functionalised devices do not allow inside a kernel.
    const at::Tensor& argument = pass.arguments[spec].tensor;
    while (values.dim() > argument.dim()) values = values.sum(0);
    for (int64_t axis = 0; axis < values.dim(); ++axis) {
      if (known_equal(argument.sym_size(axis), 1) && !known_equal(values.sym_size(axis), 1)) {
        values = values.sum(axis, /*keepdim=*/true);
      }
    }
  }
  return values;
}

}  // namespace

Tensors decompose(const Pass& pass, c10::Device device) {
  const auto shape = broadcast_shape<c10::SymInt>(pass);
  const auto options = at::TensorOptions(device).dtype(pass.computed_type());
  const Routine& routine = *pass.routine;
  // ATen cannot state a custom gradient, but it can add zeros that have the right first derivative.
  const bool has_gradients = is_watched() && (!routine.has_custom_gradient || routine.is_value());
  formula::Graph graph =
      (has_gradients ? formula::specialize : formula::lower)(routine.graph, pass.types());
  if (has_gradients && routine.has_custom_gradient) graph = with_plain_gradients(graph);
  Tensors results = run_in_aten(pass, graph, options);
  for (int r = 0; r < std::ssize(results); ++r) {
    at::Tensor& result = results[r];
    // A formula may ignore an argument. Functionalised devices allow no view here.
    if (!has_shape(result, shape)) result = result.mul(result.new_ones_symint(shape));
    result = summed_as_result(pass, r, result);
  }
  return results;
}

}  // namespace myops::pointwise
