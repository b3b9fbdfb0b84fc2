// The kernels for the Autograd key.
#include <myops/pointwise/autograd/evaluate.h>
#include <myops/pointwise/autograd/node.h>
#include <myops/pointwise/dispatch/call.h>
#include <myops/pointwise/schemas/internal.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>

namespace myops::pointwise {
namespace {

bool any_is_differentiated(c10::ArrayRef<c10::IValue> values) {
  return std::ranges::any_of(values, [](const c10::IValue& value) {
    return value.isTensor() && is_differentiated(value.toTensor());
  });
}

void run_in_place(const OperatorCall& call, c10::DispatchKeySet keys, Stack& stack) {
  const Needs needs(call.pass);
  const at::Tensor& self = call.destination;
  torch::autograd::check_inplace(self, needs.history);
  if (needs.tangent || self.scalar_type() != call.pass.dtype || self.is_complex()) {
    prepare_destination(call);
    call.overload.return_on(stack, self.copy_(call_functional(call, stack, /*protect=*/true)));
    return;
  }
  const auto node = make_node<PassBackward>(call.pass, /*in_place=*/true);
  run_and_bump_version(call.overload.handle(), keys, stack);
  const NodePointer attached = myops::rebase_history(self, node);
  node->finish(self, /*in_place=*/true);
  announce_node(attached);
}

}  // namespace

void autograd_kernel(const Overload& overload, c10::DispatchKeySet keys, Stack& stack) {
  if (!any_is_differentiated(torch::jit::last(stack, overload.argument_count()))) {
    const auto run = overload.writes == Writes::functional ? run_below : run_and_bump_version;
    run(overload.handle(), keys, stack);
    return;
  }
  const OperatorCall call(overload, stack);
  TORCH_CHECK(overload.writes != Writes::out, call.pass.formula->op,
              ": functions with out=... arguments don't support automatic differentiation, but one "
              "of the arguments requires grad or has a tangent");
  if (overload.writes == Writes::in_place) {
    run_in_place(call, keys, stack);
  } else if (goes_to_builtin(call.pass)) {
    overload.return_on(stack, call_functional(call, stack));
  } else if (!is_supported_float(call.pass.dtype)) {
    overload.return_on(stack, compute(Target::decomposed, call.pass)[0]);
  } else {
    run_differentiably(call.pass, [&] {
      run_below(overload.handle(), keys, stack);
      return overload.results_on(stack);
    });
  }
}

void evaluate_autograd_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                              Stack* stack) {
  const auto packed = torch::jit::last(*stack, kEvaluateArguments);
  if (!any_is_differentiated(packed[0].toListRef())) {
    run_below(op, keys, *stack);
    return;
  }
  run_differentiably(unpack(packed), [&] {
    run_below(op, keys, *stack);
    const std::vector<at::Tensor> results = stack->back().toTensorVector();
    return Tensors(results.begin(), results.end());
  });
}

}  // namespace myops::pointwise
