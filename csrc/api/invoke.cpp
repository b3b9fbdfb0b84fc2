#include <myops/api/invoke.h>
#include <myops/pointwise/glue/operator.h>

namespace myops::pointwise {

const Operator& find_operator(std::string_view name) {
  const Operator* op = Operator::find(name);
  TORCH_CHECK(op != nullptr, "myops: there is no operator ", name, ". Is its library linked?");
  return *op;
}

std::vector<std::string> formula_keys() { return Formula::keys(); }

at::Tensor invoke(const Operator& op, c10::ArrayRef<Parameter> arguments, Writes writes,
                  const at::Tensor& out) {
  TORCH_CHECK(std::ssize(arguments) == op.signature.size(), op.formula().op, " takes ",
              op.signature.size(), " arguments, but got ", arguments.size());
  const auto parameters = arguments.slice(op.signature.inputs);
  bool tensors = false;
  bool numbers = false;
  for (const Parameter& parameter : parameters) {
    tensors = tensors || parameter.value.isTensor();
    numbers = numbers || parameter.value.isScalar();
  }
  const bool mixed = tensors && numbers;
  const Parameters unmixed = tensors ? Parameters::tensors : Parameters::numbers;
  const Overload& overload = op.overload(mixed ? Parameters::mixed : unmixed, writes);

  torch::jit::Stack stack;
  stack.reserve(overload.argument_count());
  for (const Parameter& argument : arguments) {
    stack.push_back(mixed && !argument.value.isTensor() ? c10::IValue() : argument.value);
  }
  if (mixed) {
    for (const Parameter& parameter : parameters) {
      stack.push_back(parameter.value.isTensor() ? c10::IValue(0) : parameter.value);
    }
  }
  if (writes == Writes::out) stack.emplace_back(out);
  overload.handle().callBoxed(stack);
  return std::move(stack.back()).toTensor();
}

}  // namespace myops::pointwise
