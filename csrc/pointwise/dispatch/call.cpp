#include <ATen/native/TypeProperties.h>
#include <c10/core/DefaultDtype.h>
#include <myops/pointwise/dispatch/call.h>
#include <myops/pointwise/execution/compute.h>
#include <myops/pointwise/execution/lengths.h>
#include <myops/runtime/destination.h>

#include <bit>
#include <cmath>

namespace myops::pointwise {
namespace {

bool has_builtin(const Formula& formula) {
  return formula.definition != nullptr && *formula.definition->builtin != '\0';
}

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
at::ScalarType result_type(const Pass& pass) {
  const Formula& formula = *pass.formula;
  at::ScalarType type = pass.arguments[0].tensor.scalar_type();
  if (formula.signature.inputs > 1) {
    at::native::ResultTypeState state{};
    for (int i = 0; i < formula.signature.inputs; ++i) {
      state = at::native::update_result_type_state(pass.arguments[i].tensor, state);
    }
    type = at::native::result_type(state);
  }
  return at::isFloatingType(type) || has_builtin(formula) ? type
                                                          : c10::get_default_dtype_as_scalartype();
}

double read_number(const Pass& pass, int position, const c10::IValue& given) {
  const Formula& formula = *pass.formula;
  const std::string_view name = formula.name_of(position);
  const c10::Scalar scalar = given.toScalar();
  TORCH_CHECK_VALUE(!scalar.isComplex(), formula.op, ": ", name, " must be real, but got ",
                    scalar.toComplexDouble());
  const double number = scalar.toDouble();
  const double rounded = pass.stored_type() == at::kDouble ? number : static_cast<float>(number);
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

void check_shapes(const Pass& pass) {
  const Formula& formula = *pass.formula;
  const formula::ShapeRules& rules = formula.shapes;
  const int ndim = rules.ndim;
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    const bool is_input = position < formula.signature.inputs;
    TORCH_CHECK_VALUE(ndim == 0 || (is_input ? tensor.dim() == ndim : tensor.dim() <= ndim),
                      formula.op, ": it was defined with ndim=", ndim, ", but ",
                      formula.name_of(position), " has the shape ", tensor.sym_sizes());
    const auto limit = rules.last_axes.find(position);
    const int64_t fixed = limit == rules.last_axes.end() ? 0 : tensor.dim() - limit->second;
    for (int64_t axis = 0; axis < fixed; ++axis) {
      TORCH_CHECK_VALUE(known_equal(tensor.sym_size(axis), 1), formula.op, ": ",
                        formula.name_of(position), " has the shape ", tensor.sym_sizes(),
                        ", and cannot vary along dim=", axis - tensor.dim(),
                        ", since the formula uses it where it has moved or dropped that axis. "
                        "Apply it once the axes are back in their order");
    }
  });
  const auto shape = broadcast_shape<c10::SymInt>(pass);
  const auto depth = static_cast<int64_t>(std::bit_width(rules.axes));
  TORCH_CHECK_INDEX(depth <= std::max<int64_t>(std::ssize(shape), 1), formula.op,
                    ": it looks along dim=", -depth, ", but its arguments have the shape ",
                    c10::SymIntArrayRef(shape));
  TORCH_CHECK_INDEX(!known_equal(count_along<c10::SymInt>(shape, rules.nonempty), 0), formula.op,
                    ": an empty row has no maximum or minimum, and its arguments have the shape ",
                    c10::SymIntArrayRef(shape));
}

}  // namespace

Pass value_pass(FormulaPointer given, c10::function_ref<const c10::IValue&(int)> value_at) {
  Pass pass{std::move(given)};
  const Formula& formula = *pass.formula;
  const formula::Signature& signature = formula.signature;
  pass.arguments.resize(signature.size);
  for (int i = 0; i < signature.size; ++i) {
    const c10::IValue& value = value_at(i);
    TORCH_CHECK(value.isTensor() || i >= signature.inputs, formula.op, ": ", formula.name_of(i),
                " must be a tensor");
    if (!value.isTensor()) continue;
    // A C++ caller may pass an undefined tensor for an absent optional one.
    if (signature.arguments[i].same_as >= 0 && !value.toTensor().defined()) continue;
    check_tensor(formula, i, pass.arguments[i].tensor = value.toTensor());
  }
  if (!formula.shapes.is_pointwise()) check_shapes(pass);
  pass.result_specs.assign(formula.value.result_count(), kAsValue);
  pass.dtype = result_type(pass);
  if (goes_to_builtin(pass)) return pass;

  for (int i = signature.inputs; i < signature.size; ++i) {
    Argument& parameter = pass.arguments[i];
    if (parameter.tensor.defined()) {
      TORCH_CHECK(at::canCast(parameter.tensor.scalar_type(), pass.dtype), formula.op, ": ",
                  formula.name_of(i), " is ", name_of(parameter.tensor.scalar_type()),
                  ", which the result type ", name_of(pass.dtype), " cannot hold");
    } else if (const c10::IValue& value = value_at(i); value.isScalar()) {
      parameter.number = read_number(pass, i, value);
    } else {
      TORCH_CHECK(signature.arguments[i].same_as >= 0, formula.op, ": ", formula.name_of(i),
                  " must be a number or a tensor");
      parameter = pass.arguments[signature.arguments[i].same_as];
    }
  }
  return pass;
}

bool goes_to_builtin(const Pass& pass) {
  return !is_supported_float(pass.dtype) &&
         std::none_of(pass.arguments.begin() + pass.formula->signature.inputs, pass.arguments.end(),
                      [](const Argument& parameter) { return parameter.tensor.defined(); });
}

OperatorCall::OperatorCall(const Overload& overload, const torch::jit::Stack& stack)
    : overload(overload),
      pass(value_pass(overload.op.formula(),
                      [&overload, given = torch::jit::last(stack, overload.argument_count())](
                          int i) -> const c10::IValue& { return overload.value_at(i, given); })) {
  if (overload.writes == Writes::out) destination = stack.back().toTensor();
  if (overload.writes == Writes::in_place) destination = pass.arguments[0].tensor;
}

at::Tensor call_functional(const OperatorCall& call, const torch::jit::Stack& stack, bool protect) {
  const Overload& functional =
      call.overload.op.overload(call.overload.parameters, Writes::functional);
  const auto* const first = torch::jit::last(stack, call.overload.argument_count()).begin();
  torch::jit::Stack arguments(first, first + functional.argument_count());
  at::Tensor copy;
  for (c10::IValue& argument : arguments) {
    if (!protect || !argument.isTensor() || !argument.toTensor().is_same(call.destination))
      continue;
    if (!copy.defined()) copy = call.destination.clone();
    argument = copy;
  }
  if (goes_to_builtin(call.pass)) {
    const formula::Signature& signature = functional.op.signature;
    if (functional.parameters == Parameters::mixed) {
      arguments.erase(arguments.begin() + signature.inputs, arguments.begin() + signature.size);
    }
    c10::Dispatcher::singleton()
        .findSchemaOrThrow(call.pass.formula->definition->builtin, "Tensor")
        .callBoxed(arguments);
  } else {
    functional.handle().callBoxed(arguments);
  }
  return std::move(arguments.back()).toTensor();
}

bool prepare_destination(const OperatorCall& call) {
  const Pass& pass = call.pass;
  const Formula& formula = *pass.formula;
  const bool in_place = call.overload.writes == Writes::in_place;
  const Destination destination{formula.op, in_place ? formula.name_of(0) : "out",
                                call.destination};
  const auto shape = broadcast_shape<c10::SymInt>(pass);
  destination.check_can_hold(pass.dtype, common_device(pass));

  if (!has_shape(call.destination, shape)) {
    bool is_argument = false;
    pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
      is_argument = is_argument || tensor.is_same(call.destination) ||
                    !destination.check_overlap(tensor, formula.name_of(position));
    });
    TORCH_CHECK(!is_argument, destination.op, ": ", destination.name, " has the shape ",
                call.destination.sym_sizes(), ", which cannot hold a result of shape ",
                c10::SymIntArrayRef(shape));
    destination.resize(shape, Layout<c10::SymInt>(pass).strides);
  }
  bool direct = call.destination.scalar_type() == pass.dtype;
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    direct = destination.check_overlap(tensor, formula.name_of(position)) && direct;
  });
  return direct;
}

}  // namespace myops::pointwise
