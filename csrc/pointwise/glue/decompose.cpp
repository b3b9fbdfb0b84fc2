#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>
#include <myops/pointwise/glue/decompose.h>
#include <myops/pointwise/glue/layout.h>
#include <myops/runtime/tensors.h>

#include <cmath>
#include <numbers>

namespace myops::pointwise {
namespace {

using formula::Operation;
using formula::Step;

at::Tensor apply_primitive(std::string_view name, const at::Tensor& x) {
  if (name == "bell") return x.mul(x).mul(-0.5).exp();
  if (name == "normal_cdf") return x.mul(-std::numbers::sqrt2 / 2).erfc().mul(0.5);
  if (name == "sigmoid_complement") return x.neg().sigmoid();
  if (name == "softplus") return at::where(x.gt(40), x, x.clamp_max(40).exp().log1p());
  // Every other primitive has its ATen name.
  torch::jit::Stack stack{x};
  c10::Dispatcher::singleton()
      .findSchemaOrThrow(c10::str("aten::", name).c_str(), "")
      .callBoxed(stack);
  return stack.back().toTensor();
}

class Evaluation {
 public:
  Evaluation(const Term& term, at::TensorOptions options, bool zero_absorbs)
      : term_(term),
        steps_(term.formula->graph(term.orders).steps()),
        options_(options),
        zero_absorbs_(zero_absorbs),
        values_(steps_.size()) {}

  at::Tensor run() {
    std::vector<size_t> last_use(steps_.size());
    for (size_t i = 0; i < steps_.size(); ++i) {
      for (const int operand : {steps_[i].a, steps_[i].b, steps_[i].c}) {
        if (operand >= 0) last_use[operand] = i;
      }
    }
    for (size_t i = 0; i < steps_.size(); ++i) {
      values_[i] = evaluate(steps_[i]);
      for (const int operand : {steps_[i].a, steps_[i].b, steps_[i].c}) {
        if (operand >= 0 && last_use[operand] == i) values_[operand].reset();
      }
    }
    return values_.back();
  }

 private:
  [[nodiscard]] const Argument& argument_of(const Step& step) const {
    return term_.arguments[static_cast<size_t>(step.value)];
  }

  [[nodiscard]] std::optional<double> number_of(const Step& step) const {
    if (step.operation == Operation::constant) return step.value;
    if (step.operation != Operation::argument || argument_of(step).tensor.defined()) return {};
    return argument_of(step).number;
  }

  at::Tensor evaluate(const Step& step) {
    if (const auto number = number_of(step)) return at::scalar_tensor(*number, options_);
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
        return scale(step, a, b);
      case Operation::power:
        return a.pow(b);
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
      default:
        return apply_primitive(step.primitive, a);
    }
  }

  // Only a NaN is replaced, so that autograd through the traced graph is right everywhere else.
  at::Tensor scale(const Step& step, const at::Tensor& a, const at::Tensor& b) {
    const bool divides = step.operation == Operation::divide;
    at::Tensor plain = divides ? a.div(b) : a.mul(b);
    if (!zero_absorbs_ || is_ordinary(step.a) || is_ordinary(step.b)) return plain;
    if (!divides && step.a == step.b) return plain;
    const at::Tensor zero = divides ? a.eq(0) : a.eq(0).logical_or(b.eq(0));
    return at::where(zero.logical_and(plain.ne(plain)).logical_and(no_nan_given()), 0, plain);
  }

  // A number that is neither zero nor infinite, even as a float.
  [[nodiscard]] bool is_ordinary(int step) const {
    const auto number = number_of(steps_[step]);
    return number && std::isnormal(static_cast<float>(*number));
  }

  const at::Tensor& no_nan_given() {
    if (no_nan_given_.defined()) return no_nan_given_;
    for (const auto& [tensor, number] : term_.arguments) {
      if (!tensor.defined()) continue;
      const at::Tensor clean = tensor.eq(tensor).to(options_.device());
      no_nan_given_ = no_nan_given_.defined() ? no_nan_given_.logical_and(clean) : clean;
    }
    if (!no_nan_given_.defined())
      no_nan_given_ = at::scalar_tensor(true, options_.dtype(at::kBool));
    return no_nan_given_;
  }

  const Term& term_;
  const std::vector<Step>& steps_;
  at::TensorOptions options_;
  bool zero_absorbs_;
  std::vector<at::Tensor> values_;
  at::Tensor no_nan_given_;
};

}  // namespace

at::Tensor decompose(const Term& term, c10::Device device, bool may_read_data) {
  const auto shape = broadcast_shape<c10::SymInt>(term);
  const auto options = at::TensorOptions(device).dtype(compute_type(term.dtype));
  const bool zero_absorbs = term.formula->zero_absorbs;
  at::Tensor result = Evaluation(term, options, zero_absorbs && !may_read_data).run();
  if (zero_absorbs && may_read_data && result.sum().isnan().item<bool>()) {
    result = Evaluation(term, options, true).run();
  }
  if (term.factor.defined()) result = result.mul(term.factor.to(options));
  result = result.to(term.dtype);

  // A formula may ignore an argument, or be one. Functionalised devices allow no view here.
  if (!has_shape(result, shape)) return result.mul(result.new_ones_symint(shape));
  const auto is_result = [&](const Argument& argument) { return argument.tensor.is_same(result); };
  return std::ranges::any_of(term.arguments, is_result) ? result.clone() : result;
}

}  // namespace myops::pointwise
