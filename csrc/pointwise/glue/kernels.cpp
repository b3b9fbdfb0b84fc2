
#include <ATen/ops/ones.h>
#include <myops/pointwise/glue/kernels.h>
#include <myops/pointwise/glue/layout.h>
#include <myops/runtime/destination.h>
#include <myops/runtime/tensors.h>

namespace myops::pointwise {

bool prepare_destination(const Call& call) {
  const Term& term = call.term;
  const bool in_place = call.overload.writes == Writes::in_place;
  const Destination destination{term.formula->op, in_place ? term.name_at(0) : "out",
                                call.destination};
  const auto shape = broadcast_shape<c10::SymInt>(term);
  const c10::Device device = common_device(term);
  destination.check_can_hold(term.dtype, device);

  if (!has_shape(call.destination, shape)) {
    bool is_argument = false;
    term.for_each_tensor([&](int position, const at::Tensor& tensor) {
      is_argument = is_argument || tensor.is_same(call.destination) ||
                    !destination.check_overlap(tensor, term.name_at(position));
    });
    TORCH_CHECK(!is_argument, destination.op, ": ", destination.name, " has the shape ",
                call.destination.sym_sizes(), ", which cannot hold a result of shape ",
                c10::SymIntArrayRef(shape));
    destination.resize(shape, Layout<c10::SymInt>(term).strides);
  }
  bool direct = call.destination.scalar_type() == term.dtype;
  term.for_each_tensor([&](int position, const at::Tensor& tensor) {
    direct = destination.check_overlap(tensor, term.name_at(position)) && direct;
  });
  return direct;
}

void backend_kernel(Backend backend, const Overload& overload, Stack& stack) {
  const Call call(overload, stack);
  const bool writes = overload.writes != Writes::fresh;
  if (writes && prepare_destination(call) && !call.goes_to_builtin()) {
    give_back(overload, stack, compute(backend, call.term, call.destination));
    return;
  }
  at::Tensor result =
      call.goes_to_builtin() ? call_fresh(call, stack) : compute(backend, call.term);
  give_back(overload, stack, writes ? call.destination.copy_(result) : std::move(result));
}

void functionalize_kernel(const Overload& overload, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const Call call(overload, stack);
  prepare_destination(call);
  assign_functionally(call.destination, call_fresh(call, stack));
  give_back(overload, stack, call.destination);
}

void copying_kernel(const Overload& overload, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const Call call(overload, stack);
  prepare_destination(call);
  give_back(overload, stack, call.destination.copy_(call_fresh(call, stack, /*protect=*/true)));
}

void derivative_kernel(Backend backend, Stack& stack) {
  const Term term = unpack(torch::jit::last(stack, kTermArguments));
  torch::jit::drop(stack, kTermArguments);
  stack.emplace_back(compute(backend, term));
}

// The older vmap runs above autograd, which would meet 0 * inf in a decomposition's `where`.
void batched_derivative_kernel(Stack& stack) {
  Term term = unpack(torch::jit::last(stack, kTermArguments));
  const auto has_tensor = [](const Argument& argument) { return argument.tensor.defined(); };
  const auto is_batched = [](const Argument& argument) {
    return argument.tensor.key_set().has(c10::DispatchKey::Batched);
  };
  if (std::ranges::none_of(term.arguments, has_tensor) ||
      std::ranges::any_of(term.arguments, is_batched)) {
    derivative_kernel(Backend::decomposed, stack);
    return;
  }
  const at::ScalarType type = std::exchange(term.dtype, compute_type(term.dtype));
  const at::Tensor factor = std::exchange(term.factor, at::ones({}, term.dtype));
  torch::jit::drop(stack, kTermArguments);
  stack.emplace_back(derivative(term).mul(factor.to(term.dtype)).to(type));
}

void gradients_kernel(Backend backend, Stack& stack) {
  const at::DimVector wanted = torch::jit::pop(stack).toDimVector();
  const Term term = unpack(torch::jit::last(stack, kTermArguments));
  int64_t previous = -1;
  for (const int64_t position : wanted) {
    TORCH_CHECK(std::exchange(previous, position) < position && position < term.size() &&
                    term.arguments[position].tensor.defined(),
                term.formula->op, ": no gradient in argument ", position);
  }
  TORCH_CHECK(!wanted.empty() && term.orders == Orders{} && term.formula->has(Kernel::value),
              term.formula->op, ": _gradients takes the operator's own value");
  torch::jit::drop(stack, kTermArguments);
  stack.emplace_back(compute_gradients(backend, term, wanted));
}

}  // namespace myops::pointwise
