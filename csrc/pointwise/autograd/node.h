// The autograd node of every pointwise operator and of every derivative of one. It is built by
// hand because torch::autograd::Function refuses torch.func.
#pragma once

#include <myops/pointwise/execution/pass.h>
#include <myops/runtime/torch_private.h>

namespace myops::pointwise {

class Backward : public torch::autograd::Node {
 public:
  // Saves what the gradients will need of the pass. It has an edge for each argument.
  Backward(const Pass& pass, bool in_place);

  // Call this once the result has its history and its tangent.
  void save_result(const at::Tensor& result, bool in_place);

  std::string name() const override;
  void release_variables() override;
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override;
  torch::autograd::variable_list apply_with_saved(
      const torch::autograd::variable_list& incoming,
      torch::dynamo::autograd::SwapSavedVariables& saved) override;

 protected:
  torch::autograd::variable_list apply(torch::autograd::variable_list&& incoming) override;

 private:
  Pass restored();
  [[nodiscard]] Positions wanted() const;

  bool at_result_ = false;  // The Slope serves, and the result is saved in the input's place.
  Pass pass_;               // Without its tensors. Its `like` is that of each argument's gradient.
  c10::SmallVector<int, 4> saved_positions_;
  std::vector<torch::autograd::SavedVariable> saved_;
};

}  // namespace myops::pointwise
