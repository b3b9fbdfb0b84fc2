// The Autograd kernels: they record history for reverse mode and push tangents for forward mode.
#include <myops/pointwise/glue/kernels.h>
#include <myops/pointwise/glue/node.h>
#include <myops/runtime/tensors.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>

namespace myops::pointwise {
namespace {

struct Needs {
  explicit Needs(c10::ArrayRef<c10::IValue> arguments) { look_at(arguments); }
  [[nodiscard]] bool any() const { return history || tangent; }

  bool history = false;
  bool tangent = false;

 private:
  void look_at(c10::ArrayRef<c10::IValue> arguments) {
    for (const c10::IValue& argument : arguments) {
      if (argument.isTensorList()) look_at(argument.toListRef());
      if (!argument.isTensor() || !argument.toTensor().defined()) continue;
      history = history || (argument.toTensor().requires_grad() && at::GradMode::is_enabled());
      tangent = tangent || torch::autograd::isFwGradDefined(argument.toTensor());
    }
  }
};

void run_below(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView below;
  op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
}

void run_and_bump_version(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) {
  const at::AutoDispatchBelowAutograd below;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, &stack);
}

at::Tensor tangent_of(const Term& term) {
  Term primal = term;
  term.for_each_tensor([&](int position, const at::Tensor& tensor) {
    if (torch::autograd::isFwGradDefined(tensor)) primal.tensor_at(position) = tensor._fw_primal(0);
  });
  at::Tensor sum;
  term.for_each_tensor([&](int position, const at::Tensor& tensor) {
    if (!torch::autograd::isFwGradDefined(tensor)) return;
    const at::Tensor part = derivative(differential(primal, position, tensor._fw_grad(0)));
    sum = sum.defined() ? sum.add(part) : part;
  });
  return sum;
}

// Runs the operator on the stack, which computes `term` into a fresh tensor.
void run_differentiably(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack,
                        const Term& term, Needs needs) {
  decltype(make_node<Backward>(term, false)) node;
  if (needs.history) node = make_node<Backward>(term, /*in_place=*/false);
  run_below(op, keys, stack);
  const at::Tensor& result = stack.back().toTensor();
  if (node) torch::autograd::set_history(result, node);
  if (needs.tangent) result._set_fw_grad(tangent_of(term), 0, /*is_inplace_op=*/false);
  if (node) {
    node->save_result(result, /*in_place=*/false);
    announce_node<NodePointer>(node);
  }
}

void run_in_place(const Call& call, c10::DispatchKeySet keys, Stack& stack, Needs needs) {
  const at::Tensor& self = call.destination;
  torch::autograd::check_inplace(self, needs.history);
  if (needs.tangent || self.scalar_type() != call.term.dtype || self.is_complex()) {
    prepare_destination(call);
    give_back(call.overload, stack, self.copy_(call_fresh(call, stack, /*protect=*/true)));
    return;
  }
  const auto node = make_node<Backward>(call.term, /*in_place=*/true);
  run_and_bump_version(call.overload.handle(), keys, stack);
  const NodePointer attached = myops::rebase_history(self, node);
  node->save_result(self, /*in_place=*/true);
  announce_node(attached);
}

}  // namespace

void autograd_kernel(const Overload& overload, c10::DispatchKeySet keys, Stack& stack) {
  const Needs needs(torch::jit::last(stack, overload.argument_count()));
  if (!needs.any()) {
    (overload.writes == Writes::fresh ? run_below : run_and_bump_version)(overload.handle(), keys,
                                                                          stack);
    return;
  }
  const Call call(overload, stack);
  TORCH_CHECK(overload.writes != Writes::out, call.term.formula->op,
              ": functions with out=... arguments don't support automatic differentiation, but one "
              "of the arguments requires grad or has a tangent");
  if (overload.writes == Writes::in_place) {
    run_in_place(call, keys, stack, needs);
  } else if (call.goes_to_builtin()) {
    give_back(overload, stack, call_fresh(call, stack));
  } else if (!is_supported_float(call.term.dtype)) {
    give_back(overload, stack, compute(Backend::decomposed, call.term));
  } else {
    run_differentiably(overload.handle(), keys, stack, call.term, needs);
  }
}

void derivative_autograd_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                Stack* stack) {
  const auto packed = torch::jit::last(*stack, kTermArguments);
  const Needs needs(packed);
  if (needs.any()) {
    run_differentiably(op, keys, *stack, unpack(packed), needs);
  } else {
    run_below(op, keys, *stack);
  }
}

// The fused gradients have no derivative of their own, since the separate ones do.
void gradients_autograd_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                               Stack* stack) {
  if (Needs(torch::jit::last(*stack, kTermArguments + 1)).any()) {
    gradients_kernel(Backend::decomposed, *stack);
  } else {
    run_below(op, keys, *stack);
  }
}

}  // namespace myops::pointwise
