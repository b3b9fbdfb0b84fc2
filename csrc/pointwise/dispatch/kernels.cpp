#include <ATen/LegacyVmapTransforms.h>
#include <myops/pointwise/autograd/evaluate.h>
#include <myops/pointwise/dispatch/call.h>
#include <myops/pointwise/schemas/internal.h>
#include <myops/runtime/destination.h>
#include <myops/runtime/dispatch_keys.h>

#include <bit>

namespace myops::pointwise {
namespace {

// A decomposition may be called above autograd, and ATen has no way to state a custom gradient.
Tensors compute_on(Target target, const Pass& pass, const at::Tensor& into = {}) {
  if (target != Target::decomposed || !pass.routine->has_custom_gradient || into.defined() ||
      is_below_autograd() || !Needs(pass).any()) {
    return compute(target, pass, into);
  }
  return evaluate(pass);
}

// The older vmap, behind is_grads_batched. Every tensor gets the batch axes in front.
Tensors evaluate_batched(const Pass& logical) {
  std::vector<at::Tensor> tensors;
  int64_t own_rank = 0;
  logical.for_each_tensor([&](int /*position*/, const at::Tensor& tensor) {
    tensors.push_back(tensor);
    own_rank = std::max(own_rank, tensor.dim());
  });
  // A 0-dim tensor is a row of one element, and the batch must not take its place.
  const int64_t rank = std::max<int64_t>(own_rank, std::bit_width(logical.routine->axes));
  const auto views = at::MultiBatchVmapTransform::logicalToPhysical(tensors);
  const int64_t batch_axes = views[0].numBatchDims();
  Pass physical = logical;
  const auto* view = views.begin();
  logical.for_each_tensor([&](int position, const at::Tensor& /*tensor*/) {
    at::Tensor& tensor = physical.arguments[position].tensor = (view++)->tensor();
    while (tensor.dim() < batch_axes + rank) tensor = tensor.unsqueeze(batch_axes);
  });
  Tensors results = evaluate(physical);
  for (size_t r = 0; r < results.size(); ++r) {
    const int spec = logical.result_specs[r];
    const int64_t result_rank = spec < 0 ? own_rank : logical.arguments[spec].tensor.dim();
    while (results[r].dim() > batch_axes + result_rank) results[r] = results[r].squeeze(batch_axes);
    results[r] = views[0].getPhysicalToLogicalMap().apply(results[r]);
  }
  return results;
}

}  // namespace

void target_kernel(Target target, const Overload& overload, Stack& stack) {
  const OperatorCall call(overload, stack);
  const bool writes = overload.writes != Writes::functional;
  const bool is_builtin = goes_to_builtin(call.pass);
  if (writes && prepare_destination(call) && !is_builtin) {
    overload.return_on(stack, std::move(compute(target, call.pass, call.destination)[0]));
    return;
  }
  if (overload.op.results > 1) return overload.return_on(stack, compute_on(target, call.pass));
  at::Tensor result =
      is_builtin ? call_functional(call, stack) : std::move(compute_on(target, call.pass)[0]);
  overload.return_on(stack, writes ? call.destination.copy_(result) : std::move(result));
}

void functionalize_kernel(const Overload& overload, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const OperatorCall call(overload, stack);
  prepare_destination(call);
  assign_functionally(call.destination, call_functional(call, stack));
  overload.return_on(stack, call.destination);
}

void copying_kernel(const Overload& overload, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const OperatorCall call(overload, stack);
  prepare_destination(call);
  overload.return_on(stack, call.destination.copy_(call_functional(call, stack, /*protect=*/true)));
}

void evaluate_kernel(Target target, Stack& stack) {
  const Pass pass = unpack(torch::jit::last(stack, kEvaluateArguments));
  replace_with_list(stack, kEvaluateArguments, compute_on(target, pass));
}

void evaluate_batched_kernel(const c10::OperatorHandle& /*op*/, Stack* stack) {
  const Pass pass = unpack(torch::jit::last(*stack, kEvaluateArguments));
  replace_with_list(*stack, kEvaluateArguments, evaluate_batched(pass));
}

}  // namespace myops::pointwise
