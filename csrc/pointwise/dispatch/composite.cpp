// Internal operators that only call myops::_evaluate, and so need no rules of their own.
#include <myops/pointwise/autograd/evaluate.h>
#include <myops/pointwise/dispatch/call.h>
#include <myops/pointwise/schemas/internal.h>
#include <torch/library.h>

namespace myops::pointwise::composite {
namespace {

using torch::jit::Stack;
using Kind = Derivation::Kind;

constexpr const char* kApplySchema = "str formula, Tensor?[] tensors, float[] numbers";

// A formula that is given as text, with a public operator's checks and rule on types.
Tensors applied(c10::ArrayRef<c10::IValue> given) {
  const FormulaPointer found = Formula::find(given[0].toStringView());
  const Formula& formula = *found;
  const auto tensors = given[1].toListRef();
  const auto numbers = given[2].toListRef();
  check_fit(std::ssize(tensors) == formula.signature.size && numbers.size() == tensors.size() &&
                formula.key.find('\n') != std::string::npos,
            formula.op);
  return evaluate(value_pass(found, [&](int i) -> const c10::IValue& {
    return tensors[i].isNone() ? numbers[i] : tensors[i];
  }));
}

void apply(const c10::OperatorHandle& /*op*/, Stack* stack) {
  Tensors results = applied(torch::jit::last(*stack, 3));
  check_fit(results.size() == 1, "myops::_apply");
  torch::jit::drop(*stack, 3);
  stack->emplace_back(std::move(results[0]));
}

void apply_several(const c10::OperatorHandle& /*op*/, Stack* stack) {
  replace_with_list(*stack, 3, applied(torch::jit::last(*stack, 3)));
}

// Programs that the first release exported name the next two. Both begin with these arguments.
constexpr const char* kTermSchema =
    "Tensor factor, Tensor[] tensors, int[] positions, float[] numbers, str formula, int[] orders, "
    "ScalarType dtype";
constexpr int kTermArguments = 7;

// Differentiated `orders` times in each argument, and not yet multiplied by the factor.
Pass unpack_term(c10::ArrayRef<c10::IValue> packed) {
  Pass pass{.formula = Formula::find(packed[4].toStringView()), .dtype = packed[6].toScalarType()};
  const int count = pass.formula->signature.size;
  unpack_arguments(packed.slice(1), count, pass);
  const at::DimVector orders = packed[5].toDimVector();
  check_fit(std::ssize(orders) == count && pass.routine->result_count() == 1, pass.formula->op);
  for (int position = count - 1; position >= 0; --position) {
    TORCH_CHECK(orders[position] >= 0 && orders[position] <= formula::kMaxOrder, pass.formula->op,
                ": derivatives go up to order ", formula::kMaxOrder, ", but got ",
                orders[position]);
    for (int64_t i = 0; i < orders[position]; ++i) {
      pass.routine = &pass.routine->derive({Kind::partial, {position}});
    }
  }
  pass.arguments.push_back({packed[0].toTensor()});
  return pass;
}

void derivative(const c10::OperatorHandle& /*op*/, Stack* stack) {
  Pass pass = unpack_term(torch::jit::last(*stack, kTermArguments));
  pass.routine = &pass.routine->derive({Kind::scale});
  torch::jit::drop(*stack, kTermArguments);
  stack->emplace_back(call_evaluate(pass)[0]);
}

void gradients(const c10::OperatorHandle& /*op*/, Stack* stack) {
  const auto given = torch::jit::last(*stack, kTermArguments + 1);
  Pass pass = unpack_term(given);
  std::vector<int> wanted;
  for (const int64_t position : given.back().toDimVector()) {
    wanted.push_back(
        static_cast<int>(std::clamp<int64_t>(position, -1, formula::kMaxRoutineArguments)));
  }
  pass.routine = &pass.routine->derive({Kind::backward, wanted, {0}});
  pass.result_specs.assign(wanted.begin(), wanted.end());
  replace_with_list(*stack, kTermArguments + 1, call_evaluate(pass));
}

void attach(torch::Library& library) {
  library.impl("_apply", torch::CppFunction::makeFromBoxedFunction<apply>());
  library.impl("_apply_several", torch::CppFunction::makeFromBoxedFunction<apply_several>());
  library.impl("_derivative", torch::CppFunction::makeFromBoxedFunction<derivative>());
  library.impl("_gradients", torch::CppFunction::makeFromBoxedFunction<gradients>());
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  for (const std::string& schema : {
           c10::str("_apply(", kApplySchema, ") -> Tensor"),
           c10::str("_apply_several(", kApplySchema, ") -> Tensor[]"),
           c10::str("_derivative(", kTermSchema, ") -> Tensor"),
           c10::str("_gradients(", kTermSchema, ", int[] wanted) -> Tensor[]"),
       }) {
    library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  }
}

TORCH_LIBRARY_IMPL(myops, CompositeImplicitAutograd, library) { attach(library); }
TORCH_LIBRARY_IMPL(myops, FuncTorchBatched, library) { attach(library); }
TORCH_LIBRARY_IMPL(myops, Batched, library) { attach(library); }

}  // namespace
}  // namespace myops::pointwise::composite
