#include <myops/api/layers.h>
#include <myops/formula/text.h>
#include <myops/layers/layer.h>
#include <myops/pointwise/schemas/operator.h>

namespace myops {
namespace {

// The first `skipped` names of the signature have no argument.
at::Tensor call_layer(const layers::Layer& layer, std::string_view op,
                      c10::ArrayRef<Parameter> given, int skipped, torch::jit::Stack rest) {
  const formula::Signature& signature = pointwise::find_operator(op).signature;
  torch::jit::Stack values;
  for (const Parameter& argument : given) values.push_back(argument.value);
  for (int i = signature.inputs; i < signature.size; ++i) {
    const auto& [name, default_value, same_as] = signature.arguments[i];
    const int place = i - skipped;
    if (place == std::ssize(values) && !default_value.empty()) values.emplace_back();
    if (place < 0 || place >= std::ssize(values) || !values[place].isNone()) continue;
    TORCH_CHECK(!default_value.empty(), layer.name, ": ", name, " must be a number or a tensor");
    const double number = formula::leading_number(default_value).first;
    values[place] = same_as >= 0 ? values[same_as - skipped] : c10::IValue(number);
  }
  c10::List<std::optional<at::Tensor>> tensors;
  c10::List<double> numbers;
  for (const c10::IValue& value : values) {
    TORCH_CHECK(value.isScalar() || (value.isTensor() && value.toTensor().defined()), layer.name,
                ": each argument must be a number or a tensor");
    tensors.push_back(value.isTensor() ? std::optional(value.toTensor()) : std::nullopt);
    numbers.push_back(value.isTensor() ? 0 : value.toScalar().toDouble());
  }
  rest.insert(rest.begin(), {std::string(op), tensors, numbers});
  c10::Dispatcher::singleton().findSchemaOrThrow(layer.name, "").callBoxed(rest);
  return rest.back().toTensor();
}

c10::IValue or_none(const at::Tensor& tensor) { return tensor.defined() ? tensor : c10::IValue(); }

}  // namespace

at::Tensor activated_linear(std::string_view op, c10::ArrayRef<Parameter> arguments,
                            const at::Tensor& weight, const at::Tensor& bias,
                            int64_t feature_dims) {
  return call_layer(layers::kActivatedLinear, op, arguments, 0,
                    {weight, or_none(bias), feature_dims, false});
}

at::Tensor packed(std::string_view op, c10::ArrayRef<Parameter> arguments, int64_t dim,
                  bool interleaved, bool gate_first) {
  return call_layer(layers::kPacked, op, arguments, 1, {dim, interleaved, gate_first});
}

at::Tensor anti_aliased(std::string_view op, c10::ArrayRef<Parameter> arguments,
                        const at::Tensor& up_filter, const at::Tensor& down_filter) {
  return call_layer(layers::kAntiAliased, op, arguments, 0,
                    {or_none(up_filter), or_none(down_filter)});
}

}  // namespace myops
