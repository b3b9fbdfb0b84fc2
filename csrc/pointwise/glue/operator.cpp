#include <c10/util/Synchronized.h>
#include <myops/pointwise/glue/operator.h>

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
  return op.signature.name + kSuffixes[static_cast<int>(parameters)][static_cast<int>(writes)];
}

std::string Overload::schema() const {
  const Signature& signature = op.signature;
  std::string listed = writes == Writes::in_place ? "Tensor(a!) self" : "Tensor self";
  std::string values;
  for (int i = 1; i < signature.size(); ++i) {
    const auto& [text, default_value, same_as] = signature.names[i];
    const bool optional = same_as >= 0;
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
  return name() + "(" + listed + values + (writes == Writes::out ? ", *, Tensor(a!) out" : "") +
         (writes == Writes::fresh ? ") -> Tensor" : ") -> Tensor(a!)");
}

int Overload::argument_count() const {
  const int values =
      parameters == Parameters::mixed ? op.signature.size() - op.signature.inputs : 0;
  return op.signature.size() + values + (writes == Writes::out ? 1 : 0);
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

Operator::Operator(const std::string& library, const Definition& definition)
    : library(library),
      signature(definition.signature),
      formula_(&Formula::define(library + "::" + signature.name, definition)) {
  for (const auto parameters : {Parameters::numbers, Parameters::tensors, Parameters::mixed}) {
    for (const auto writes : {Writes::fresh, Writes::in_place, Writes::out}) {
      overloads_.emplace_back(*this, parameters, writes);
    }
    if (signature.size() == signature.inputs) break;
  }
}

Operator& Operator::define(const std::string& library, const Definition& definition) {
  auto* op = new Operator(library, definition);
  operators().withLock([&](OperatorsByName& all) { all[op->formula().op] = op; });
  return *op;
}

Operator* Operator::find(std::string_view name) {
  return operators().withLock([&](const OperatorsByName& all) {
    const auto found = all.find(name);
    return found == all.end() ? nullptr : found->second;
  });
}

void Operator::redefine(const Definition& definition) {
  const Formula& current = formula();
  TORCH_CHECK_VALUE(std::string_view(definition.signature) == current.definition.signature,
                    current.op, " is already defined as ", current.definition.signature,
                    ", and cannot become ", definition.signature,
                    " in this process. Restart it, or choose another name");
  if (&definition != &current.definition) formula_ = &Formula::define(current.op, definition);
}

}  // namespace myops::pointwise
