// The one thing that the engine computes: a routine on some arguments, in one pass over memory.
#pragma once

#include <ATen/core/Tensor.h>
#include <myops/pointwise/execution/formula.h>
#include <myops/runtime/tensors.h>

namespace myops::pointwise {

using Tensors = c10::SmallVector<at::Tensor, 4>;

// A tensor, or else a number.
struct Argument {
  at::Tensor tensor;
  double number = 0;
};

// A result is like an argument, named by its position: it has that tensor's type, and is summed
// down to its shape. Or else it has the shape that the arguments broadcast to, and one of two
// types.
inline constexpr int kLikeValue = -1;      // The pass's dtype.
inline constexpr int kLikeWideValue = -2;  // The type computed in.

struct Pass {
  const Routine* routine = nullptr;
  c10::SmallVector<Argument, 6> arguments;
  Positions like;                     // For each result.
  at::ScalarType dtype = at::kFloat;  // Of the formula's value. It decides the type computed in.

  [[nodiscard]] const Formula& formula() const { return routine->formula; }
  [[nodiscard]] int size() const { return static_cast<int>(arguments.size()); }

  // Calls `visit(position, tensor)` for each tensor argument.
  void for_each_tensor(auto visit) const {
    for (int i = 0; i < size(); ++i) {
      if (arguments[i].tensor.defined()) visit(i, arguments[i].tensor);
    }
  }

  [[nodiscard]] at::ScalarType type_of_result(int result) const {
    if (like[result] >= 0) return arguments[like[result]].tensor.scalar_type();
    return like[result] == kLikeValue ? dtype : compute_type(dtype);
  }
};

}  // namespace myops::pointwise
