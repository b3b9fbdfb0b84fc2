// A call of myops::_stack, which carries rows through linear layers and formulas:
//
//   (str[] formulas, int[] program, int[] rows, Tensor?[] arguments, float[] numbers) -> Tensor
//
// The *places* are the arguments, and then the steps' results, of which the last is returned.
// For each step `program` has the count of its places, and those. A step's formula is named as a
// layer's is, and takes its places as myops::_taylor_rows takes its arguments. "" stands for a
// linear layer with no bias, of an input and a weight.
#pragma once

#include <myops/layers/stack/cpu.h>
#include <myops/pointwise/execution/pass.h>

namespace myops::layers::stack {

inline constexpr const char* kName = "myops::_stack";

struct Call {
  struct Step {
    std::string op;
    pointwise::FormulaPointer formula;  // Null for a linear layer.
    std::vector<int> places;
  };

  explicit Call(c10::ArrayRef<c10::IValue> given);

  // With operators that can be differentiated and batched, on any device.
  [[nodiscard]] at::Tensor compose() const;

  // Nothing unless the CPU's kernels can take it. `tensors` must be contiguous. `gradients` is
  // empty, or has a tensor to fill wherever one is wanted.
  [[nodiscard]] std::optional<Network> network(at::TensorList gradients = {}) const;

  std::vector<Step> steps;
  std::vector<int64_t> rows;
  std::vector<at::Tensor> tensors;  // Undefined for a number.
  std::vector<double> numbers;
};

}  // namespace myops::layers::stack
