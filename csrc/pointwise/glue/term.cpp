#include <ATen/core/dispatch/Dispatcher.h>
#include <myops/pointwise/glue/layout.h>
#include <myops/pointwise/glue/term.h>
#include <myops/runtime/tensors.h>

namespace myops::pointwise {

namespace {

// at::sum_to ends in a view, which functionalised devices do not allow inside a kernel.
at::Tensor sum_to_shape_of(const at::Tensor& argument, at::Tensor terms) {
  while (terms.dim() > argument.dim()) terms = terms.sum(0);
  for (int64_t axis = 0; axis < terms.dim(); ++axis) {
    if (known_equal(argument.sym_size(axis), 1)) terms = terms.sum(axis, /*keepdim=*/true);
  }
  return terms;
}

}  // namespace

torch::jit::Stack pack(const Term& term) {
  c10::List<at::Tensor> tensors;
  c10::List<int64_t> positions;
  c10::List<double> numbers;
  c10::List<int64_t> orders;
  numbers.reserve(term.size());
  orders.reserve(term.size());
  for (int i = 0; i < term.size(); ++i) {
    numbers.push_back(term.arguments[i].number);
    orders.push_back(term.orders[i]);
    if (!term.arguments[i].tensor.defined()) continue;
    tensors.push_back(term.arguments[i].tensor);
    positions.push_back(i);
  }
  torch::jit::Stack stack;
  stack.reserve(kTermArguments + 1);
  torch::jit::push(stack, term.factor.defined() ? c10::IValue(term.factor) : c10::IValue(),
                   std::move(tensors), std::move(positions), std::move(numbers), term.formula->key,
                   std::move(orders), term.dtype);
  return stack;
}

Term unpack(c10::ArrayRef<c10::IValue> packed) {
  Term term;
  if (packed[0].isTensor()) term.factor = packed[0].toTensor();
  const auto tensors = packed[1].toListRef();
  const auto positions = packed[2].toListRef();
  const auto numbers = packed[3].toListRef();
  term.formula = &Formula::find(packed[4].toStringView());
  const auto orders = packed[5].toListRef();
  term.dtype = packed[6].toScalarType();

  const size_t size = term.formula->signature.names.size();
  const std::string& op = term.formula->op;
  TORCH_CHECK(numbers.size() == size && orders.size() == size &&
                  positions.size() == tensors.size() && is_supported_float(term.dtype),
              op, ": the arguments of an internal operator do not fit the formula");
  for (size_t i = 0; i < size; ++i) {
    term.arguments.push_back({{}, numbers[i].toDouble()});
    const int64_t order = orders[i].toInt();
    TORCH_CHECK(order >= 0 && order < UINT8_MAX, op, ": no derivative of order ", order);
    term.orders[i] = order;
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    const int64_t position = positions[i].toInt();
    TORCH_CHECK(position >= 0 && position < term.size(), op, ": no argument ", position);
    term.arguments[position].tensor = tensors[i].toTensor();
  }
  return term;
}

at::Tensor derivative(const Term& term) {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("myops::_derivative", "");
  torch::jit::Stack stack = pack(term);
  op.callBoxed(stack);
  return std::move(stack.back()).toTensor();
}

std::vector<at::Tensor> gradients(const Term& term, c10::IntArrayRef wanted) {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("myops::_gradients", "");
  torch::jit::Stack stack = pack(term);
  stack.emplace_back(wanted);
  op.callBoxed(stack);
  return stack.back().toTensorVector();
}

Term differential(Term term, int position, const at::Tensor& change) {
  if (position == term.size()) {
    term.factor = change;
  } else {
    ++term.orders[position];
    term.factor =
        term.factor.defined() ? term.factor.to(compute_type(term.dtype)).mul(change) : change;
  }
  return term;
}

Term pullback(const Term& term, int position, const at::Tensor& gradient) {
  Term pulled = differential(term, position, gradient);
  const at::Tensor& owner = position < term.size() ? term.arguments[position].tensor : term.factor;
  if (!owner.defined() || owner.scalar_type() != term.dtype ||
      !has_shape(owner, Shape<c10::SymInt>(gradient.sym_sizes()))) {
    pulled.dtype = compute_type(term.dtype);
  }
  return pulled;
}

std::vector<at::Tensor> gradients_one_by_one(Term term, c10::IntArrayRef wanted) {
  const at::Tensor gradient = std::exchange(term.factor, {});
  std::vector<at::Tensor> results;
  for (const int64_t position : wanted) {
    const at::Tensor& argument = term.arguments[position].tensor;
    const at::Tensor terms = derivative(pullback(term, static_cast<int>(position), gradient));
    results.push_back(sum_to_shape_of(argument, terms).to(argument.scalar_type()));
  }
  return results;
}

}  // namespace myops::pointwise
