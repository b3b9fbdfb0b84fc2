#include <ATen/ops/ones.h>
#include <ATen/ops/scalar_tensor.h>
#include <myops/api/invoke.h>
#include <myops/pointwise/schemas/operator.h>

namespace myops::pointwise {

namespace {

// For a formula whose overload with numbers and tensors would have too many arguments.
std::vector<Parameter> as_tensors(const Operator& op, c10::ArrayRef<Parameter> arguments) {
  std::vector<Parameter> tensors = arguments.vec();
  for (int i = op.signature.inputs; i < op.signature.size; ++i) {
    if (!tensors[i].value.isScalar()) continue;
    const double number = tensors[i].value.toScalar().toDouble();
    TORCH_CHECK_VALUE(std::isfinite(number), op.qualified_name, ": ",
                      op.signature.arguments[i].name, " must be finite, but got ", number);
    tensors[i] = at::scalar_tensor(number, at::kDouble);
  }
  return tensors;
}

// Returns the results. It does without the overloads that would have too many arguments.
torch::jit::Stack call_overload(const Operator& op, c10::ArrayRef<Parameter> arguments,
                                Writes writes, const at::Tensor& out) {
  TORCH_CHECK(std::ssize(arguments) == op.signature.size, op.qualified_name, " takes ",
              op.signature.size, " arguments, but got ", arguments.size());
  bool tensors = false;
  bool numbers = false;
  for (const auto& [value] : arguments.slice(op.signature.inputs)) {
    tensors = tensors || value.isTensor();
    numbers = numbers || value.isScalar();
  }
  if (const Overload& overload = op.choose(tensors, numbers, writes); overload.exists()) {
    torch::jit::Stack stack = overload.pack(arguments, out);
    overload.handle().callBoxed(stack);
    return stack;
  }
  if (writes != Writes::out) return call_overload(op, as_tensors(op, arguments), writes, {});
  const at::Tensor result = invoke(op, arguments);
  TORCH_CHECK(at::canCast(result.scalar_type(), out.scalar_type()), op.qualified_name,
              ": out cannot hold a result of type ", result.scalar_type());
  return {out.resize_as_(result).copy_(result)};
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
  TORCH_CHECK(op.results == 1, op.qualified_name, " has several results. Use invoke_for_all");
  return std::move(call_overload(op, arguments, writes, out).back()).toTensor();
}

void check_numbers(const Operator& op, c10::ArrayRef<Parameter> parameters) {
  const at::DimVector ones(op.formula()->shapes.least_rank(), 1);
  std::vector<Parameter> arguments(op.signature.inputs, at::ones(ones, at::kDouble));
  arguments.insert(arguments.end(), parameters.begin(), parameters.end());
  invoke_for_all(op, arguments);
}

std::vector<at::Tensor> invoke_for_all(const Operator& op, c10::ArrayRef<Parameter> arguments) {
  std::vector<at::Tensor> results;
  for (c10::IValue& result : call_overload(op, arguments, Writes::functional, {}))
    results.push_back(std::move(result).toTensor());
  return results;
}

}  // namespace myops::pointwise
