#include <ATen/ops/scalar_tensor.h>
#include <myops/api/invoke.h>
#include <myops/pointwise/schemas/operator.h>

namespace myops::pointwise {

namespace {

// Does without the overloads that would have too many arguments.
at::Tensor invoke_wide(const Operator& op, c10::ArrayRef<Parameter> arguments, Writes writes,
                       const at::Tensor& out) {
  if (writes == Writes::out) {
    const at::Tensor result = invoke(op, arguments);
    TORCH_CHECK(at::canCast(result.scalar_type(), out.scalar_type()), op.qualified_name,
                ": out cannot hold a result of type ", result.scalar_type());
    return out.resize_as_(result).copy_(result);
  }
  std::vector<Parameter> tensors = arguments.vec();
  for (int i = op.signature.inputs; i < op.signature.size; ++i) {
    if (!tensors[i].value.isScalar()) continue;
    const double number = tensors[i].value.toScalar().toDouble();
    TORCH_CHECK_VALUE(std::isfinite(number), op.qualified_name, ": ",
                      op.signature.arguments[i].name, " must be finite, but got ", number);
    tensors[i] = at::scalar_tensor(number, at::kDouble);
  }
  return invoke(op, tensors, writes);
}

}  // namespace

const Operator& find_operator(std::string_view name) {
  const Operator* op = Operator::find(name);
  TORCH_CHECK(op != nullptr, "myops: there is no operator ", name, ". Is its library linked?");
  return *op;
}

const std::string& qualified_name_of(const Operator& op) { return op.qualified_name; }

std::vector<std::string> formula_keys() { return Formula::keys(); }

at::Tensor invoke(const Operator& op, c10::ArrayRef<Parameter> arguments, Writes writes,
                  const at::Tensor& out) {
  TORCH_CHECK(std::ssize(arguments) == op.signature.size, op.qualified_name, " takes ",
              op.signature.size, " arguments, but got ", arguments.size());
  bool tensors = false;
  bool numbers = false;
  for (const auto& [value] : arguments.slice(op.signature.inputs)) {
    tensors = tensors || value.isTensor();
    numbers = numbers || value.isScalar();
  }
  const Overload& overload = op.choose(tensors, numbers, writes);
  if (!overload.exists()) return invoke_wide(op, arguments, writes, out);
  torch::jit::Stack stack = overload.pack(arguments, out);
  overload.handle().callBoxed(stack);
  return std::move(stack.back()).toTensor();
}

}  // namespace myops::pointwise
