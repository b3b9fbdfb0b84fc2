#include <ATen/native/TypeProperties.h>
#include <c10/core/DefaultDtype.h>
#include <myops/pointwise/glue/call.h>
#include <myops/runtime/tensors.h>

#include <cmath>

namespace myops::pointwise {
namespace {

bool has_builtin(const Formula& formula) { return *formula.definition.builtin != '\0'; }

void check_tensor(const Formula& formula, int position, const at::Tensor& tensor) {
  check_dense(tensor, formula.op, formula.name_of(position));
  const at::ScalarType type = tensor.scalar_type();
  TORCH_CHECK(is_supported_float(type) || at::isIntegralType(type, /*includeBool=*/true) ||
                  (tensor.is_complex() && has_builtin(formula)),
              formula.op, ": ", formula.name_of(position),
              " must be float32, float64, float16, bfloat16, an integer or a boolean, but it is ",
              name_of(type));
}

// The inputs alone decide it.
at::ScalarType result_type(const Formula& formula, c10::ArrayRef<c10::IValue> given) {
  at::ScalarType type = given[0].toTensor().scalar_type();
  if (formula.signature.inputs > 1) {
    at::native::ResultTypeState state{};
    for (int i = 0; i < formula.signature.inputs; ++i) {
      state = at::native::update_result_type_state(given[i].toTensor(), state);
    }
    type = at::native::result_type(state);
  }
  return at::isFloatingType(type) || has_builtin(formula) ? type
                                                          : c10::get_default_dtype_as_scalartype();
}

double read_number(const Term& term, int position, const c10::IValue& given) {
  const Formula& formula = *term.formula;
  const std::string& name = formula.name_of(position);
  const c10::Scalar scalar = given.toScalar();
  TORCH_CHECK_VALUE(!scalar.isComplex(), formula.op, ": ", name, " must be real, but got ",
                    scalar.toComplexDouble());
  const double number = scalar.toDouble();
  const double rounded = term.dtype == at::kDouble ? number : static_cast<float>(number);
  const auto note = [&] {
    const bool lost = rounded != number && (rounded == 0 || std::isinf(rounded));
    return lost ? c10::str(", which is ", rounded, " in float32") : "";
  };
  TORCH_CHECK_VALUE(std::isfinite(rounded), formula.op, ": ", name, " must be finite, but got ",
                    number, note());
  for (const Constraint& constraint : formula.domain) {
    TORCH_CHECK_VALUE(constraint.position != position || constraint.admits(rounded), formula.op,
                      ": ", name, " must be ", constraint.text, ", but got ", number, note());
  }
  return rounded;
}

}  // namespace

Call::Call(const Overload& overload, const torch::jit::Stack& stack) : overload(overload) {
  const auto given = torch::jit::last(stack, overload.argument_count());
  const Formula& formula = overload.op.formula();
  const Signature& signature = formula.signature;
  term.formula = &formula;
  term.arguments.resize(signature.size());
  for (int i = 0; i < signature.size(); ++i) {
    if (!given[i].isTensor()) continue;
    // A C++ caller may pass an undefined tensor for an absent optional one.
    const bool optional =
        overload.parameters == Parameters::mixed || signature.names[i].same_as >= 0;
    if (i >= signature.inputs && optional && !given[i].toTensor().defined()) continue;
    term.arguments[i].tensor = given[i].toTensor();
    check_tensor(formula, i, term.arguments[i].tensor);
  }
  term.dtype = result_type(formula, given);
  if (overload.writes != Writes::fresh) {
    destination = (overload.writes == Writes::out ? given.back() : given.front()).toTensor();
  }
  if (goes_to_builtin()) return;

  const int to_value =
      overload.parameters == Parameters::mixed ? signature.size() - signature.inputs : 0;
  for (int i = signature.inputs; i < signature.size(); ++i) {
    Argument& parameter = term.arguments[i];
    if (parameter.tensor.defined()) {
      TORCH_CHECK(at::canCast(parameter.tensor.scalar_type(), term.dtype), formula.op, ": ",
                  formula.name_of(i), " is ", name_of(parameter.tensor.scalar_type()),
                  ", which the result type ", name_of(term.dtype), " cannot hold");
    } else if (given[i + to_value].isScalar()) {
      parameter.number = read_number(term, i, given[i + to_value]);
    } else {
      TORCH_CHECK(signature.names[i].same_as >= 0, formula.op, ": ", formula.name_of(i),
                  " must be a number or a tensor");
      parameter = term.arguments[signature.names[i].same_as];
    }
  }
}

bool Call::goes_to_builtin() const {
  return !is_supported_float(term.dtype) &&
         std::none_of(term.arguments.begin() + term.formula->signature.inputs, term.arguments.end(),
                      [](const Argument& parameter) { return parameter.tensor.defined(); });
}

at::Tensor call_fresh(const Call& call, const torch::jit::Stack& stack, bool protect) {
  const Overload& fresh = call.overload.op.overload(call.overload.parameters, Writes::fresh);
  const auto* const first = torch::jit::last(stack, call.overload.argument_count()).begin();
  torch::jit::Stack arguments(first, first + fresh.argument_count());
  at::Tensor copy;
  for (c10::IValue& argument : arguments) {
    if (!protect || !argument.isTensor() || !argument.toTensor().is_same(call.destination))
      continue;
    if (!copy.defined()) copy = call.destination.clone();
    argument = copy;
  }
  if (call.goes_to_builtin()) {
    const Signature& signature = fresh.op.signature;
    if (fresh.parameters == Parameters::mixed) {
      arguments.erase(arguments.begin() + signature.inputs, arguments.begin() + signature.size());
    }
    c10::Dispatcher::singleton()
        .findSchemaOrThrow(call.term.formula->definition.builtin, "Tensor")
        .callBoxed(arguments);
  } else {
    fresh.handle().callBoxed(arguments);
  }
  return std::move(arguments.back()).toTensor();
}

void give_back(const Overload& overload, torch::jit::Stack& stack, at::Tensor result) {
  torch::jit::drop(stack, overload.argument_count());
  stack.emplace_back(std::move(result));
}

}  // namespace myops::pointwise
