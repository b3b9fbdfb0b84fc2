// The one thing that the engine computes: a routine on some arguments, in one pass over memory.
#pragma once

#include <ATen/core/Tensor.h>
#include <myops/pointwise/execution/formula.h>
#include <myops/runtime/tensors.h>

namespace myops::pointwise {

using Tensors = c10::SmallVector<at::Tensor, 4>;

using Positions = c10::SmallVector<int, 6>;

// A tensor, or else a number.
struct Argument {
  at::Tensor tensor;
  double number = 0;
};

// A result's spec is the position of an argument: it has that tensor's type, and is summed down to
// its shape. Or else it has the shape that the arguments broadcast to, and one of two types.
inline constexpr int kAsValue = -1;      // The pass's dtype.
inline constexpr int kAsWideValue = -2;  // The type computed in.

struct Pass {
  FormulaPointer formula;
  const Routine* routine = formula ? &formula->value : nullptr;
  c10::SmallVector<Argument, 6> arguments = {};
  Positions result_specs = {kAsValue};
  at::ScalarType dtype = at::kFloat;  // Of the formula's value.

  [[nodiscard]] int size() const { return static_cast<int>(arguments.size()); }

  // Calls `visit(position, tensor)` for each tensor argument.
  void for_each_tensor(auto visit) const {
    for (int i = 0; i < size(); ++i) {
      if (arguments[i].tensor.defined()) visit(i, arguments[i].tensor);
    }
  }

  // That of the tensors that loops read and write, and the one that they compute in.
  [[nodiscard]] at::ScalarType stored_type() const {
    return formula->in_float64 ? at::kDouble : dtype;
  }
  [[nodiscard]] at::ScalarType computed_type() const { return compute_type(stored_type()); }

  [[nodiscard]] formula::Types types() const {
    formula::Types found{element_type_of(dtype), 0, formula->in_float64};
    if (!routine->depends_on_types || size_of(found.result) > 2) return found;
    for (int i = routine->arguments.inputs; i < routine->arguments.arity; ++i) {
      const at::Tensor& tensor = arguments[i].tensor;
      if (tensor.defined() && tensor.scalar_type() == dtype) continue;
      found.other_parameters |= uint64_t{1} << i;
      if (tensor.defined() && tensor.dim() > 0 && tensor.is_floating_point()) {
        found.wide_parameters |= uint64_t{1} << i;
      }
    }
    return found;
  }
  [[nodiscard]] const Specialization& specialization() const {
    return routine->specialized(types());
  }

  [[nodiscard]] at::ScalarType type_of_result(int result) const {
    if (result_specs[result] >= 0) return arguments[result_specs[result]].tensor.scalar_type();
    return result_specs[result] == kAsValue ? dtype : compute_type(dtype);
  }
};

}  // namespace myops::pointwise
