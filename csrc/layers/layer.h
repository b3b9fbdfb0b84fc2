// What the layers share. A layer is an operator that takes a formula by name and computes something
// around it. Its schema begins
//
//   (str op, Tensor?[] arguments, float[] numbers,
//
// where an argument that is None is the number in the same place. Its own tensors and then its
// options follow. Its fused kernels give the value and the first derivatives. All else, such as
// higher orders, torch.func and other devices, runs on its composition.
#pragma once

#include <ATen/core/stack.h>
#include <myops/pointwise/execution/compute.h>

namespace myops::layers {

using pointwise::Target;

struct Layer;

// From a qualified name, or a formula's text.
pointwise::FormulaPointer formula_of_layer(const std::string& op, const char* layer);

// Undefined for None.
at::Tensor layer_tensor(const c10::IValue& value, const char* layer);

struct LayerCall {
  // From the values of the schema's arguments, and back.
  LayerCall(const Layer& layer, c10::ArrayRef<c10::IValue> given);
  [[nodiscard]] torch::jit::Stack to_stack() const;

  // Those of `arguments`.
  [[nodiscard]] int listed() const { return static_cast<int>(numbers.size()); }
  [[nodiscard]] const at::Tensor& own(int index) const { return tensors[listed() + index]; }

  // Checks that there are this many of `arguments`, and that the first `inputs` are tensors.
  void check_arguments(int count, int inputs) const;

  // The formula's value. `inputs` take the place of the first `replaced` arguments.
  [[nodiscard]] pointwise::Pass pass(at::TensorList inputs = {}, int replaced = 0) const;

  const Layer* layer;
  std::string op;  // A qualified name, or a formula's text.
  pointwise::FormulaPointer formula;
  std::vector<at::Tensor> tensors;  // `arguments`, then the layer's own. Some are undefined.
  std::vector<double> numbers;
  torch::jit::Stack options;
};

struct Layer {
  const char* name;  // "myops::packed"
  const char* node_name;
  const char* own_schema;
  int own_tensors;
  int options;

  // With operators that can be differentiated and batched.
  at::Tensor (*compose)(const LayerCall& call);
  // Null if the kernels take every call on the CPU and on CUDA.
  bool (*has_kernels)(Target target, const LayerCall& call);
  at::Tensor (*forward)(Target target, const LayerCall& call);
  // `gradients` has a tensor to fill, like its entry of `call.tensors`, wherever one is wanted.
  void (*backward)(Target target, const LayerCall& call, const at::Tensor& gradient,
                   at::TensorList gradients);

  [[nodiscard]] int argument_count() const { return 3 + own_tensors + options; }
  // Its schema is the layer's, after (Tensor gradient, int[] wanted.
  [[nodiscard]] std::string backward_name() const;
};

// The backward of a pass, in each argument whose entry of `into` is defined. `into` keeps only
// those entries.
pointwise::Pass backward_of(pointwise::Pass pass, at::TensorList gradients,
                            pointwise::Tensors& into);

extern const Layer kActivatedLinear, kAntiAliased, kLaplacianRows, kPacked, kTaylorRows;

// With autocast off, since a layer chooses its own types.
at::Tensor compose(const LayerCall& call);

// A gradient for each wanted one of `tensors`, which it replaces before `composition` reads them.
std::vector<at::Tensor> backward_by_composition(c10::function_ref<at::Tensor()> composition,
                                                std::vector<at::Tensor>& tensors,
                                                const at::Tensor& gradient,
                                                const std::vector<int>& wanted);

void autograd_kernel(const Layer& layer, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                     torch::jit::Stack& stack);

}  // namespace myops::layers
