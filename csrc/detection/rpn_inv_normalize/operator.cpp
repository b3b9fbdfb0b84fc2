// The schemas of rpn_inv_normalize, its checks and its kernels.
#include <ATen/ops/arange.h>
#include <myops/detection/linear.h>
#include <myops/pointwise/execution/compute.h>
#include <myops/pointwise/execution/layout.h>
#include <myops/runtime/destination.h>
#include <myops/runtime/tensors.h>
#include <torch/library.h>

namespace myops {
std::span<const pointwise::Definition> rpn_definitions();  // CMake writes it.
}

namespace myops::detection::rpn {
namespace {

using at::Tensor;
using pointwise::Target;
using Numbers = c10::ArrayRef<double>;

constexpr const char* kName = "myops::rpn_inv_normalize";

enum class Request : uint8_t { write, in_place, add };

void check_numbers(const char* name, Numbers numbers, at::ScalarType type) {
  const auto finite = [&](double number) {
    return type == at::kDouble ? std::isfinite(number) : std::isfinite(static_cast<float>(number));
  };
  TORCH_CHECK_VALUE(numbers.size() == 4 && std::ranges::all_of(numbers, finite), kName, ": ", name,
                    " must be four finite numbers, but got ", numbers);
}

void check(const Tensor& deltas, Numbers mean, Numbers std) {
  check_dense(deltas, kName, "deltas");
  TORCH_CHECK(deltas.dim() == 4, kName,
              ": deltas must have the rank 4, as in [N, 4A, H, W], but got ", deltas.sym_sizes());
  TORCH_CHECK(deltas.sym_size(1) % 4 == 0, kName,
              ": the channels of deltas must be a multiple of 4, but there are ",
              deltas.sym_size(1));
  TORCH_CHECK(is_supported_float(deltas.scalar_type()), kName,
              ": deltas must be float32, float64, float16 or bfloat16, but it is ",
              name_of(deltas.scalar_type()));
  check_numbers("mean", mean, deltas.scalar_type());
  check_numbers("std", std, deltas.scalar_type());
}

// Returns whether a kernel may write `out` while it reads `deltas`.
bool prepare(Request request, const Tensor& deltas, const Tensor& out) {
  const Destination destination{kName, request == Request::in_place ? "deltas" : "out", out};
  destination.check_can_hold(deltas.scalar_type(), deltas.device());
  if (!pointwise::has_shape(out, pointwise::Shape<c10::SymInt>(deltas.sym_sizes()))) {
    TORCH_CHECK(request == Request::write && destination.check_overlap(deltas, "deltas"), kName,
                ": out has the shape ", out.sym_sizes(), ", but deltas has ", deltas.sym_sizes());
    pointwise::Pass alone;
    alone.arguments.push_back({deltas});
    destination.resize(deltas.sym_sizes(), pointwise::Layout<c10::SymInt>(alone).strides);
  }
  return destination.check_overlap(deltas, "deltas") && out.scalar_type() == deltas.scalar_type();
}

Tensor channel_numbers(Target target, const Tensor& deltas) {
  const c10::SymInt channels = deltas.sym_size(1);
  const auto options = deltas.options().dtype(compute_type(deltas.scalar_type()));
  if (target == Target::cpu || target == Target::cuda) {
    return at::arange(deltas.size(1), options).view({deltas.size(1), 1, 1});
  }
  // Functionalised devices allow no view here.
  return deltas.new_ones_symint({channels, 1, 1}, options.dtype(at::kLong)).cumsum(0).sub(1);
}

// With `total`, the result is added to that.
Tensor evaluate(Target target, const Tensor& deltas, Numbers mean, Numbers std,
                const Tensor& total = {}, const Tensor& into = {}) {
  static const auto plain = pointwise::Formula::define(kName, rpn_definitions()[0]);
  static const auto adding =
      pointwise::Formula::define(c10::str(kName, ".accumulate"), rpn_definitions()[1]);
  pointwise::Pass pass{.formula = total.defined() ? adding : plain, .dtype = deltas.scalar_type()};
  if (total.defined()) pass.arguments.push_back({total});
  pass.arguments.push_back({deltas});
  pass.arguments.push_back({channel_numbers(target, deltas)});
  for (const Numbers numbers : {mean, std}) {
    for (const double number : numbers) pass.arguments.push_back({{}, number});
  }
  return pointwise::compute(target, pass, into)[0];
}

template <Target kTarget>
Tensor functional(const Tensor& deltas, Numbers mean, Numbers std) {
  check(deltas, mean, std);
  return evaluate(kTarget, deltas, mean, std);
}

// What is added to a total is not rounded to 16 bits first.
template <Request kRequest>
Tensor as_operand(const Tensor& deltas) {
  return kRequest == Request::add ? deltas.to(compute_type(deltas.scalar_type())) : deltas;
}

template <Target kTarget, Request kRequest>
Tensor& write(const Tensor& deltas, Numbers mean, Numbers std, Tensor& out) {
  check(deltas, mean, std);
  if (prepare(kRequest, deltas, out)) {
    evaluate(kTarget, deltas, mean, std, kRequest == Request::add ? out : Tensor(), out);
    return out;
  }
  const Tensor result = evaluate(kTarget, as_operand<kRequest>(deltas), mean, std);
  return kRequest == Request::add ? out.add_(result) : out.copy_(result);
}

// A form that writes as the functional form and a built-in, which can be differentiated and
// batched.
template <Request kRequest, bool kFunctionalize = false>
Tensor& write_by_copying(const Tensor& deltas, Numbers mean, Numbers std, Tensor& out) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow(kName, "")
                             .typed<decltype(functional<Target::cpu>)>();
  check(deltas, mean, std);
  const Tensor result = op.call(as_operand<kRequest>(deltas), mean, std);
  prepare(kRequest, deltas, out);
  if (kRequest == Request::add) return out.add_(result);
  if (!kFunctionalize) return out.copy_(result);
  assign_functionally(out, result);
  return out;
}

template <auto kWrite>
Tensor& in_place(Tensor& deltas, Numbers mean, Numbers std) {
  return kWrite(deltas, mean, std, deltas);
}

template <Request kRequest>
void autograd_of_write(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                       torch::jit::Stack* stack) {
  const size_t count = op.schema().arguments().size();
  const auto given = torch::jit::last(*stack, count);
  const Tensor deltas = given.front().toTensor();
  Tensor out = kRequest == Request::in_place ? deltas : given.back().toTensor();
  if (!is_differentiated(deltas) && !is_differentiated(out)) {
    run_and_bump_version(op, keys, *stack);
    return;
  }
  TORCH_CHECK(kRequest != Request::write, kName,
              ": functions with out=... arguments don't support automatic differentiation, but one "
              "of the arguments requires grad or has a tangent");
  write_by_copying<kRequest>(deltas, given[1].toDoubleVector(), given[2].toDoubleVector(), out);
  torch::jit::drop(*stack, count);
  stack->emplace_back(std::move(out));
}

Derivatives derivatives(c10::ArrayRef<c10::IValue> given) {
  // `std` is copied, because TorchScript may change its list before the backward pass.
  const LinearMap scaling{.op = kName,
                          .leading = {std::vector<double>(4), given[2].toDoubleVector()}};
  return {"RpnInvNormalizeBackward", scaling, scaling};
}

constexpr std::array kWritingForms{"rpn_inv_normalize_", "rpn_inv_normalize.out",
                                   "rpn_inv_normalize.accumulate"};

void attach_writing(torch::Library& library, auto&&... kernels) {
  auto name = kWritingForms.begin();
  (library.impl(*name++, std::forward<decltype(kernels)>(kernels)), ...);
}

template <Target kTarget>
void attach(torch::Library& library) {
  library.impl("rpn_inv_normalize", functional<kTarget>);
  attach_writing(library, in_place<write<kTarget, Request::in_place>>,
                 write<kTarget, Request::write>, write<kTarget, Request::add>);
}

template <bool kFunctionalize>
void attach_copying(torch::Library& library) {
  attach_writing(library, in_place<write_by_copying<Request::in_place, kFunctionalize>>,
                 write_by_copying<Request::write, kFunctionalize>,
                 write_by_copying<Request::add, kFunctionalize>);
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  for (const char* schema : {
           "rpn_inv_normalize(Tensor deltas, float[] mean, float[] std) -> Tensor",
           "rpn_inv_normalize_(Tensor(a!) deltas, float[] mean, float[] std) -> Tensor(a!)",
           "rpn_inv_normalize.out(Tensor deltas, float[] mean, float[] std, *, Tensor(a!) out) "
           "-> Tensor(a!)",
           "rpn_inv_normalize.accumulate(Tensor deltas, float[] mean, float[] std, "
           "Tensor(a!) total) -> Tensor(a!)",
       }) {
    library.def(schema, {at::Tag::pt2_compliant_tag});
  }
}

TORCH_LIBRARY_IMPL(myops, CPU, library) { attach<Target::cpu>(library); }
TORCH_LIBRARY_IMPL(myops, CUDA, library) { attach<Target::cuda>(library); }
TORCH_LIBRARY_IMPL(myops, Meta, library) { attach<Target::meta>(library); }
TORCH_LIBRARY_IMPL(myops, CompositeExplicitAutograd, library) {
  attach<Target::decomposed>(library);
}
TORCH_LIBRARY_IMPL(myops, Functionalize, library) { attach_copying<true>(library); }
TORCH_LIBRARY_IMPL(myops, FuncTorchBatched, library) { attach_copying<false>(library); }

TORCH_LIBRARY_IMPL(myops, ADInplaceOrView, library) {
  for (const char* name : kWritingForms) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<version_kernel>());
  }
}

TORCH_LIBRARY_IMPL(myops, Autograd, library) {
  using torch::CppFunction;
  library.impl("rpn_inv_normalize",
               CppFunction::makeFromBoxedFunction<linear_kernel<derivatives>>());
  attach_writing(library,
                 CppFunction::makeFromBoxedFunction<autograd_of_write<Request::in_place>>(),
                 CppFunction::makeFromBoxedFunction<autograd_of_write<Request::write>>(),
                 CppFunction::makeFromBoxedFunction<autograd_of_write<Request::add>>());
}

}  // namespace
}  // namespace myops::detection::rpn
