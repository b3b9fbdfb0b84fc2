#include <ATen/core/dispatch/Dispatcher.h>
#include <myops/pointwise/schemas/internal.h>

namespace myops::pointwise {

torch::jit::Stack pack(const Pass& pass) {
  c10::List<at::Tensor> tensors;
  c10::List<int64_t> positions;
  c10::List<double> numbers;
  for (const Argument& argument : pass.arguments) numbers.push_back(argument.number);
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    tensors.push_back(tensor);
    positions.push_back(position);
  });
  return {std::move(tensors),
          std::move(positions),
          std::move(numbers),
          pass.formula->key,
          pass.routine->lineage,
          std::vector<int64_t>(pass.result_specs.begin(), pass.result_specs.end()),
          pass.dtype};
}

void unpack_arguments(c10::ArrayRef<c10::IValue> tensors_positions_numbers, int count, Pass& pass) {
  const auto tensors = tensors_positions_numbers[0].toListRef();
  const auto positions = tensors_positions_numbers[1].toListRef();
  const auto numbers = tensors_positions_numbers[2].toListRef();
  check_fit(std::ssize(numbers) == count && positions.size() == tensors.size() &&
                is_supported_float(pass.dtype),
            pass.formula->op);
  for (const c10::IValue& number : numbers) pass.arguments.push_back({{}, number.toDouble()});
  for (size_t i = 0; i < tensors.size(); ++i) {
    const int64_t position = positions[i].toInt();
    check_fit(position >= 0 && position < count && !pass.arguments[position].tensor.defined(),
              pass.formula->op);
    const at::Tensor& tensor = pass.arguments[position].tensor = tensors[i].toTensor();
    check_dense(tensor, pass.formula->op, pass.formula->name_of(static_cast<int>(position)));
    check_fit(!tensor.is_complex(), pass.formula->op);
  }
}

Pass unpack(c10::ArrayRef<c10::IValue> packed) {
  Pass pass{.formula = Formula::find(packed[3].toStringView()),
            .result_specs = {},
            .dtype = packed[6].toScalarType()};
  pass.routine = &pass.routine->derive(packed[4].toStringView());
  unpack_arguments(packed, pass.routine->arguments.count, pass);
  for (const int64_t spec : packed[5].toDimVector()) {
    check_fit(spec >= kAsWideValue && spec < pass.size() &&
                  (spec < 0 || (pass.arguments[spec].tensor.defined() &&
                                pass.arguments[spec].tensor.is_floating_point())),
              pass.formula->op);
    pass.result_specs.push_back(static_cast<int>(spec));
  }
  check_fit(std::ssize(pass.result_specs) == pass.routine->result_count() &&
                !packed[0].toListRef().empty(),
            pass.formula->op);
  return pass;
}

Tensors call_evaluate(const Pass& pass) {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("myops::_evaluate", "");
  torch::jit::Stack stack = pack(pass);
  op.callBoxed(stack);
  const std::vector<at::Tensor> results = stack.back().toTensorVector();
  return {results.begin(), results.end()};
}

void replace_with_list(torch::jit::Stack& stack, int count, const Tensors& results) {
  torch::jit::drop(stack, count);
  stack.emplace_back(c10::List<at::Tensor>(at::TensorList(results)));
}

}  // namespace myops::pointwise
