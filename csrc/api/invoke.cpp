#include <myops/api/invoke.h>
#include <myops/pointwise/schemas/operator.h>

namespace myops::pointwise {

const Operator& find_operator(std::string_view name) {
  const Operator* op = Operator::find(name);
  TORCH_CHECK(op != nullptr, "myops: there is no operator ", name, ". Is its library linked?");
  return *op;
}

std::vector<std::string> formula_keys() { return Formula::keys(); }

at::Tensor invoke(const Operator& op, c10::ArrayRef<Parameter> arguments, Writes writes,
                  const at::Tensor& out) {
  TORCH_CHECK(std::ssize(arguments) == op.signature.size, op.formula().op, " takes ",
              op.signature.size, " arguments, but got ", arguments.size());
  bool tensors = false;
  bool numbers = false;
  for (const auto& [value] : arguments.slice(op.signature.inputs)) {
    tensors = tensors || value.isTensor();
    numbers = numbers || value.isScalar();
  }
  const Overload& overload = op.choose(tensors, numbers, writes);
  torch::jit::Stack stack = overload.pack(arguments, out);
  overload.handle().callBoxed(stack);
  return std::move(stack.back()).toTensor();
}

}  // namespace myops::pointwise
