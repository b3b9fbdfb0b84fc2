#include <myops/layers/layer.h>
#include <myops/pointwise/dispatch/call.h>

namespace myops::layers {

pointwise::FormulaPointer formula_of_layer(const std::string& op, const char* layer) {
  pointwise::FormulaPointer formula = op.find('\n') != op.npos
                                          ? pointwise::Formula::find(op)
                                          : pointwise::find_operator(op).formula();
  TORCH_CHECK(formula->value.result_count() == 1, layer, ": ", formula->op,
              " has several results, and a layer takes a formula of one");
  return formula;
}

at::Tensor layer_tensor(const c10::IValue& value, const char* layer) {
  if (value.isNone() || !value.toTensor().defined()) return {};
  const at::Tensor& tensor = value.toTensor();
  check_dense(tensor, layer, "each tensor");
  // The dispatcher does this for other arguments, but not for a list of optional tensors.
  return tensor.is_neg() || tensor._is_zerotensor() ? tensor.clone() : tensor;
}

LayerCall::LayerCall(const Layer& layer, c10::ArrayRef<c10::IValue> given)
    : layer(&layer),
      op(given[0].toStringRef()),
      formula(formula_of_layer(op, layer.name)),
      numbers(given[2].toDoubleVector()),
      options(given.slice(3 + layer.own_tensors).vec()) {
  TORCH_CHECK(given[1].toListRef().size() == numbers.size(), layer.name,
              ": arguments and numbers must be equally long");
  for (const auto values : {given[1].toListRef(), given.slice(3, layer.own_tensors)}) {
    for (const c10::IValue& value : values) tensors.push_back(layer_tensor(value, layer.name));
  }
}

torch::jit::Stack LayerCall::to_stack() const {
  const auto optional = [&](size_t i) {
    return tensors[i].defined() ? std::optional(tensors[i]) : std::nullopt;
  };
  c10::List<std::optional<at::Tensor>> arguments;
  for (int i = 0; i < listed(); ++i) arguments.push_back(optional(i));
  torch::jit::Stack stack{op, std::move(arguments), numbers};
  for (size_t i = listed(); i < tensors.size(); ++i) stack.emplace_back(optional(i));
  stack.insert(stack.end(), options.begin(), options.end());
  return stack;
}

void LayerCall::check_arguments(int count, int inputs) const {
  TORCH_CHECK(listed() == count, layer->name, ": ", formula->signature.text, " takes ", count,
              " arguments here, but got ", listed());
  for (int i = 0; i < inputs; ++i) {
    TORCH_CHECK(tensors[i].defined(), layer->name, ": ", formula->name_of(i), " must be a tensor");
  }
}

pointwise::Pass LayerCall::pass(at::TensorList inputs, int replaced) const {
  torch::jit::Stack values(inputs.begin(), inputs.end());
  for (int i = replaced; i < listed(); ++i) {
    values.push_back(tensors[i].defined() ? c10::IValue(tensors[i]) : c10::IValue(numbers[i]));
  }
  pointwise::Pass pass =
      value_pass(formula, [&](int i) -> const c10::IValue& { return values[i]; });
  TORCH_CHECK(is_supported_float(pass.dtype), layer->name, ": ", formula->op,
              " must give floating-point numbers here, but gives ", name_of(pass.dtype));
  return pass;
}

std::string Layer::backward_name() const {
  std::string_view own = std::string_view(name).substr(std::strlen("myops::"));
  if (own.starts_with('_')) own.remove_prefix(1);
  return c10::str("myops::_", own, "_backward");
}

pointwise::Pass backward_of(pointwise::Pass pass, at::TensorList gradients,
                            pointwise::Tensors& into) {
  pointwise::Derivation derivation{pointwise::Derivation::Kind::backward};
  for (int i = 0; i < std::ssize(into); ++i) {
    if (into[i].defined()) derivation.arguments.push_back(i);
  }
  into.erase(std::remove_if(into.begin(), into.end(), [](auto& x) { return !x.defined(); }),
             into.end());
  for (const at::Tensor& gradient : gradients) {
    derivation.results.push_back(static_cast<int>(derivation.results.size()));
    pass.arguments.push_back({gradient});
  }
  pass.routine = &pass.routine->derive(derivation);
  pass.result_specs.assign(derivation.arguments.begin(), derivation.arguments.end());
  return pass;
}

}  // namespace myops::layers
