// Autograd for an operator that is linear in its first argument, apart from a constant. Its
// derivatives are calls of operators of the same kind, so every order follows.
#pragma once

#include <myops/runtime/backward_node.h>

namespace myops::detection {

// The call op(x, boxes, leading..., sizes..., trailing...), waiting for its x.
struct LinearMap {
  const char* op;
  at::Tensor boxes{};  // Left out if undefined. It gets no gradient.
  torch::jit::Stack leading{};
  std::vector<c10::SymInt> sizes{};
  torch::jit::Stack trailing{};
};

struct Derivatives {
  const char* node_name;
  LinearMap forward;
  LinearMap transposed;
};

// The Autograd kernel. `describe` is given the operator's arguments, and only if they are needed.
void run_linear(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack& stack,
                Derivatives (*describe)(c10::ArrayRef<c10::IValue> arguments));

template <auto kDescribe>
void linear_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  run_linear(op, keys, *stack, kDescribe);
}

}  // namespace myops::detection
