#include <c10/util/Synchronized.h>
#include <myops/pointwise/schemas/operator.h>

namespace myops::pointwise {
namespace {

using OperatorsByName = std::map<std::string, Operator*, std::less<>>;

c10::Synchronized<OperatorsByName>& operators() {
  static auto* all = new c10::Synchronized<OperatorsByName>;
  return *all;
}

}  // namespace

std::string Overload::name() const {
  constexpr std::array<std::array<const char*, 3>, 3> kSuffixes{{
      {"", "_", ".out"},
      {".Tensor", "_.Tensor", ".Tensor_out"},
      {".mixed", "_.mixed", ".mixed_out"},
  }};
  return std::string(op.signature.name) +
         kSuffixes[static_cast<int>(parameters)][static_cast<int>(writes)];
}

std::string Overload::schema() const {
  const formula::Signature& signature = op.signature;
  std::string listed = writes == Writes::in_place ? "Tensor(a!) self" : "Tensor self";
  std::string values;
  for (int i = 1; i < signature.size; ++i) {
    const std::string text(signature.arguments[i].name);
    const std::string default_value(signature.arguments[i].default_value);
    const bool optional = signature.arguments[i].same_as >= 0;
    if (i < signature.inputs) {
      listed += ", Tensor " + text;
    } else if (parameters == Parameters::mixed) {
      listed += ", Tensor? " + text;
      values += (optional ? ", Scalar? " : ", Scalar ") + text + "_value";
    } else if (optional) {
      listed += (parameters == Parameters::tensors ? ", Tensor? " : ", Scalar? ") + text + "=None";
    } else if (parameters == Parameters::tensors) {
      listed += ", Tensor " + text;
    } else {
      listed += ", Scalar " + text + (default_value.empty() ? "" : "=" + default_value);
    }
  }
  std::string returned = writes == Writes::functional ? "Tensor" : "Tensor(a!)";
  for (int r = 1; r < op.results; ++r) returned += ", Tensor";
  return name() + "(" + listed + values + (writes == Writes::out ? ", *, Tensor(a!) out" : "") +
         ") -> " + (op.results > 1 ? '(' + returned + ')' : returned);
}

bool Overload::exists() const {
  return argument_count() <= 64 && (op.results == 1 || writes == Writes::functional);
}

int Overload::argument_count() const {
  const int values = parameters == Parameters::mixed ? op.signature.size - op.signature.inputs : 0;
  return op.signature.size + values + (writes == Writes::out ? 1 : 0);
}

const c10::OperatorHandle& Overload::handle() const {
  std::call_once(found_, [&] {
    const std::string qualified = op.library + "::" + name();
    const size_t dot = qualified.find('.');
    handle_ = c10::Dispatcher::singleton().findSchemaOrThrow(
        qualified.substr(0, dot).c_str(), dot == std::string::npos ? "" : &qualified[dot + 1]);
  });
  return *handle_;  // NOLINT(bugprone-unchecked-optional-access)
}

torch::jit::Stack Overload::pack(c10::ArrayRef<Parameter> values, const at::Tensor& out) const {
  const bool mixed = parameters == Parameters::mixed;
  torch::jit::Stack stack;
  stack.reserve(argument_count());
  for (const auto& [value] : values) {
    stack.push_back(mixed && !value.isTensor() ? c10::IValue() : value);
  }
  for (int i = op.signature.inputs; mixed && i < op.signature.size; ++i) {
    stack.push_back(values[i].value.isTensor() ? c10::IValue(0) : values[i].value);
  }
  if (writes == Writes::out) stack.emplace_back(out);
  return stack;
}

const c10::IValue& Overload::value_at(int position, c10::ArrayRef<c10::IValue> packed) const {
  const c10::IValue& value = packed[position];
  // A C++ caller may pass an undefined tensor for an absent optional one.
  if (parameters != Parameters::mixed || position < op.signature.inputs ||
      (value.isTensor() && value.toTensor().defined())) {
    return value;
  }
  return packed[position + op.signature.size - op.signature.inputs];
}

void Overload::return_on(torch::jit::Stack& stack, at::Tensor result) const {
  torch::jit::drop(stack, argument_count());
  stack.emplace_back(std::move(result));
}

void Overload::return_on(torch::jit::Stack& stack, Tensors results) const {
  torch::jit::drop(stack, argument_count());
  for (at::Tensor& result : results) stack.emplace_back(std::move(result));
}

Tensors Overload::results_on(const torch::jit::Stack& stack) const {
  Tensors results;
  for (const c10::IValue& result : torch::jit::last(stack, op.results))
    results.push_back(result.toTensor());
  return results;
}

Operator::Operator(const FormulaPointer& formula)
    : qualified_name(formula->op),
      library(qualified_name.substr(0, qualified_name.find(':'))),
      signature_text(formula->description.signature),
      results(formula->value.result_count()),
      is_pointwise(formula->shapes.is_pointwise()),
      formula_(formula) {
  for (const auto parameters : {Parameters::numbers, Parameters::tensors, Parameters::mixed}) {
    for (const auto writes : {Writes::functional, Writes::in_place, Writes::out}) {
      overloads_.emplace_back(*this, parameters, writes);
    }
    if (signature.size == signature.inputs) break;
  }
}

Operator& Operator::define(const FormulaPointer& formula) {
  auto* op = new Operator(formula);
  operators().withLock([&](OperatorsByName& all) { all[op->qualified_name] = op; });
  return *op;
}

Operator* Operator::find(std::string_view name) {
  return operators().withLock([&](const OperatorsByName& all) {
    const auto found = all.find(name);
    return found == all.end() ? nullptr : found->second;
  });
}

std::vector<std::string> Operator::names() {
  return operators().withLock([](const OperatorsByName& all) {
    std::vector<std::string> names;
    for (const auto& [name, op] : all) names.push_back(name);
    return names;
  });
}

}  // namespace myops::pointwise
