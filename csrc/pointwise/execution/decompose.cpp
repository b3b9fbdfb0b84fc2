#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/special_erfcx.h>
#include <ATen/ops/special_ndtri.h>
#include <ATen/ops/where.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <myops/formula/primitives.h>
#include <myops/pointwise/execution/decompose.h>
#include <myops/pointwise/execution/layout.h>

#include <cmath>

namespace myops::pointwise {
namespace {

using formula::operands_of;
using formula::Operation;
using formula::Step;

#define MYOPS_IN_ATEN(Type, function, ulps, derivative, logarithm, in_aten) \
  [](const at::Tensor& x) { return in_aten; },
constexpr at::Tensor (*kPrimitivesInAten[])(const at::Tensor&) = {
    MYOPS_FOR_EACH_PRIMITIVE(MYOPS_IN_ATEN)};
#undef MYOPS_IN_ATEN

// Whether these operators may yet be differentiated, now or in a traced graph.
bool is_watched() {
  return c10::impl::TorchDispatchModeTLS::any_modes_set() ||
         !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
}

class Evaluation {
 public:
  Evaluation(const Pass& pass, const formula::Graph& graph, at::TensorOptions options)
      : pass_(pass),
        graph_(graph),
        steps_(graph.steps()),
        options_(options),
        values_(steps_.size()) {}

  Tensors run() {
    std::vector<size_t> last_use(steps_.size());
    for (size_t i = 0; i < steps_.size(); ++i) {
      for (const int operand : operands_of(steps_[i])) {
        if (operand >= 0) last_use[operand] = i;
      }
    }
    for (const int result : graph_.results()) last_use[result] = steps_.size();
    for (size_t i = 0; i < steps_.size(); ++i) {
      values_[i] = evaluate(steps_[i], /*is_result=*/last_use[i] == steps_.size());
      for (const int operand : operands_of(steps_[i])) {
        if (operand >= 0 && last_use[operand] == i) values_[operand].reset();
      }
    }
    Tensors results;
    for (const int result : graph_.results()) results.push_back(values_[result]);
    return results;
  }

 private:
  [[nodiscard]] const Argument& argument_of(const Step& step) const {
    return pass_.arguments[position_of(step)];
  }

  [[nodiscard]] std::optional<double> number_of(const Step& step) const {
    if (step.operation == Operation::constant) return step.value;
    if (step.operation == Operation::type_index) {
      return static_cast<double>(element_type_of(pass_.dtype));
    }
    if (step.operation != Operation::argument || argument_of(step).tensor.defined()) return {};
    return argument_of(step).number;
  }

  at::Tensor evaluate(const Step& step, bool is_result) {
    if (const auto number = number_of(step)) {
      // scalar_tensor would refuse to round a huge number to infinity.
      const bool single = options_.dtype() == at::kFloat;
      return at::scalar_tensor(single ? static_cast<float>(*number) : *number, options_);
    }
    if (step.operation == Operation::argument) return argument_of(step).tensor.to(options_);
    const at::Tensor& a = values_[step.a];
    const at::Tensor& b = values_[std::max(step.b, 0)];
    switch (step.operation) {
      case Operation::add:
        return a.add(b);
      case Operation::subtract:
        return a.sub(b);
      case Operation::multiply:
      case Operation::divide:
        return scale(step, a, b, is_result);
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
        return at::where(values_[step.c], a, b);
      case Operation::stop_gradient:
        return a.detach();
      default:
        return kPrimitivesInAten[step.primitive](a);
    }
  }

  // Only a NaN is replaced, so that autograd through the traced graph is right everywhere else.
  at::Tensor scale(const Step& step, const at::Tensor& a, const at::Tensor& b, bool is_result) {
    const bool divides = step.operation == Operation::divide;
    at::Tensor plain = divides ? a.div(b) : a.mul(b);
    if (!pass_.formula().description.zero_absorbs || is_ordinary(step.a) || is_ordinary(step.b) ||
        (!divides && step.a == step.b) || (is_result && (is_factor(step.a) || is_factor(step.b)))) {
      return plain;
    }
    const at::Tensor zero = divides ? a.eq(0) : a.eq(0).logical_or(b.eq(0));
    return at::where(zero.logical_and(plain.ne(plain)).logical_and(may_repair()), 0, plain);
  }

  // A number that is neither zero nor infinite, even as a float.
  [[nodiscard]] bool is_ordinary(int step) const {
    const auto number = number_of(steps_[step]);
    return number && std::isnormal(static_cast<float>(*number));
  }

  [[nodiscard]] bool is_factor(int step) const {
    return steps_[step].operation == Operation::argument &&
           position_of(steps_[step]) >= pass_.routine->arguments.arity;
  }

  // Where no argument is NaN and no factor is infinite.
  const at::Tensor& may_repair() {
    if (may_repair_.defined()) return may_repair_;
    pass_.for_each_tensor([&](int position, const at::Tensor& tensor) {
      const at::Tensor tested = position < pass_.routine->arguments.arity ? tensor : tensor.mul(0);
      const at::Tensor clean = tested.eq(tested).to(options_.device());
      may_repair_ = may_repair_.defined() ? may_repair_.logical_and(clean) : clean;
    });
    return may_repair_;
  }

  const Pass& pass_;
  const formula::Graph& graph_;
  const std::vector<Step>& steps_;
  at::TensorOptions options_;
  std::vector<at::Tensor> values_;
  at::Tensor may_repair_;
};

// ATen cannot state a custom gradient, but it can add zeros that have the right first derivative.
at::Tensor with_gradient(const Pass& pass, int result, const at::Tensor& value,
                         at::TensorOptions options) {
  Positions wanted;
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    if (tensor.is_floating_point()) wanted.push_back(position);
  });
  if (wanted.empty()) return value;
  Pass backward = pass;
  backward.routine = &pass.routine->derive({Derivation::Kind::backward, wanted, {result}});
  backward.arguments.push_back({{}, 1});
  const formula::Graph graph = backward.routine->graph.values_only();
  const Tensors slopes = Evaluation(backward, graph, options).run();
  const auto where_finite = [](const at::Tensor& x) { return at::where(x.mul(0).eq(0), x, 0); };
  at::Tensor sum = value.detach();
  for (size_t i = 0; i < wanted.size(); ++i) {
    const at::Tensor x = where_finite(pass.arguments[wanted[i]].tensor.to(options));
    sum = sum.add(where_finite(slopes[i].detach()).mul(x.sub(x.detach())));
  }
  return sum;
}

}  // namespace

at::Tensor shaped_as_result(const Pass& pass, int result, at::Tensor values) {
  if (const int like = pass.like[result]; like >= 0) {
    // at::sum_to ends in a view, which functionalised devices do not allow inside a kernel.
    const at::Tensor& argument = pass.arguments[like].tensor;
    while (values.dim() > argument.dim()) values = values.sum(0);
    for (int64_t axis = 0; axis < values.dim(); ++axis) {
      if (known_equal(argument.sym_size(axis), 1) && !known_equal(values.sym_size(axis), 1)) {
        values = values.sum(axis, /*keepdim=*/true);
      }
    }
  }
  return values.to(pass.type_of_result(result));
}

Tensors decompose(const Pass& pass, c10::Device device) {
  const auto shape = broadcast_shape<c10::SymInt>(pass);
  const auto options = at::TensorOptions(device).dtype(compute_type(pass.dtype));
  const bool is_custom = pass.routine->graph.has(Operation::custom_gradient);
  const formula::Graph graph =
      is_custom || !is_watched() ? pass.routine->graph.values_only() : pass.routine->graph;
  Tensors results = Evaluation(pass, graph, options).run();
  for (int r = 0; r < std::ssize(results); ++r) {
    at::Tensor& result = results[r];
    const int step = graph.results()[r];
    const Operation last = graph.steps()[step].operation;
    if (last == Operation::argument || last == Operation::stop_gradient ||
        std::ranges::count(graph.results(), step) > 1) {
      result = result.clone();
    }
    if (is_custom && is_watched() && pass.routine->is_value()) {
      result = with_gradient(pass, r, result, options);
    }
    // A formula may ignore an argument. Functionalised devices allow no view here.
    if (!has_shape(result, shape)) result = result.mul(result.new_ones_symint(shape));
    result = shaped_as_result(pass, r, result);
  }
  return results;
}

}  // namespace myops::pointwise
