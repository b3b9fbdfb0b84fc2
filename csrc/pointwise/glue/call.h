// A call of a public operator, read from the dispatcher's stack and checked.
#pragma once

#include <myops/pointwise/glue/operator.h>
#include <myops/pointwise/glue/term.h>

namespace myops::pointwise {

struct Call {
  // Checks the types and the numbers. Shapes and devices are checked where they are first needed.
  Call(const Overload& overload, const torch::jit::Stack& stack);

  // Integer and complex tensors, with number parameters, go to the formula's ATen builtin.
  [[nodiscard]] bool goes_to_builtin() const;

  const Overload& overload;
  Term term;
  at::Tensor destination;  // `self` or `out`, for the forms that write.
};

// The result of the same call in the form that returns a fresh tensor, through the dispatcher.
// With `protect`, it reads a copy of the destination, which autograd can then save.
at::Tensor call_fresh(const Call& call, const torch::jit::Stack& stack, bool protect = false);

// Replaces the overload's arguments on the stack with its result.
void give_back(const Overload& overload, torch::jit::Stack& stack, at::Tensor result);

}  // namespace myops::pointwise
