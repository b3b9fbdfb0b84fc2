// The one thing that the engine computes: factor * (a partial derivative of a formula).
// An operator's own value is the term of order zero with no factor.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <myops/pointwise/glue/formula.h>

namespace myops::pointwise {

// A tensor, or else a number.
struct Argument {
  at::Tensor tensor;
  double number = 0;
};

struct Term {
  const Formula* formula = nullptr;
  c10::SmallVector<Argument, 6> arguments;
  Orders orders{};
  at::Tensor factor;
  at::ScalarType dtype = at::kFloat;  // Of the result. It also decides the type computed in.

  [[nodiscard]] int size() const { return static_cast<int>(arguments.size()); }

  // Calls `visit(position, tensor)` for each tensor argument, then for the factor at size().
  void for_each_tensor(auto visit) const {
    for (int i = 0; i < size(); ++i) {
      if (arguments[i].tensor.defined()) visit(i, arguments[i].tensor);
    }
    if (factor.defined()) visit(size(), factor);
  }
  [[nodiscard]] at::Tensor& tensor_at(int position) {
    return position < size() ? arguments[position].tensor : factor;
  }
  [[nodiscard]] std::string_view name_at(int position) const {
    return position < size() ? std::string_view(formula->name_of(position)) : "the gradient";
  }
};

// The internal operators take a term as their first arguments:
inline constexpr const char* kTermSchema =
    "Tensor factor, Tensor[] tensors, int[] positions, float[] numbers, str formula, int[] orders, "
    "ScalarType dtype";
inline constexpr int kTermArguments = 7;
torch::jit::Stack pack(const Term& term);
Term unpack(c10::ArrayRef<c10::IValue> packed);

// These two call the internal operators through the dispatcher, so they can be differentiated,
// batched and traced.
at::Tensor derivative(const Term& term);

// The gradients in the `wanted` arguments of a term of order zero whose factor is the incoming
// gradient. Each has its argument's shape and type.
std::vector<at::Tensor> gradients(const Term& term, c10::IntArrayRef wanted);

// The change in a term when the argument or factor at `position` changes by `change`.
Term differential(Term term, int position, const at::Tensor& change);

// The same for reverse mode. A result that may yet be summed or converted is kept out of 16 bits.
Term pullback(const Term& term, int position, const at::Tensor& gradient);

// `gradients` as one derivative and one sum for each argument, for where no fused kernel serves.
std::vector<at::Tensor> gradients_one_by_one(Term term, c10::IntArrayRef wanted);

}  // namespace myops::pointwise
