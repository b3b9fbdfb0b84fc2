#pragma once

#include <torch/library.h>

namespace myops::pointwise {

// A kernel that calls `body(keys, stack)`.
template <class Body>
torch::CppFunction boxed(const Body& body) {
  struct Functor final : c10::OperatorKernel {
    explicit Functor(const Body& wrapped) : body(wrapped) {}
    void operator()(const c10::OperatorHandle& /*op*/, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
      body(keys, *stack);
    }
    Body body;
  };
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Functor>(body));
}

}  // namespace myops::pointwise
