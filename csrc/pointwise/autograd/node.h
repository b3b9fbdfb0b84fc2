// The backward of every pointwise operator, and of every derivative of one.
#pragma once

#include <myops/pointwise/execution/pass.h>
#include <myops/runtime/backward_node.h>

namespace myops::pointwise {

struct PassRule {
  [[nodiscard]] std::string name() const;
  void collect(torch::dynamo::autograd::CompiledNodeArgs& args) const;
  [[nodiscard]] variable_list backward(const variable_list& incoming,
                                       const BackwardContext& context) const;

  // Without its tensors. Its result_specs are those of each argument's gradient.
  Pass pass;
  bool reads_result = false;  // The Slope serves, and the result is saved in the input's place.
  Positions saved_positions = {};
};

class PassBackward : public BackwardNode<PassRule> {
 public:
  // Saves what the gradients will need of the pass. It has an edge for each argument.
  PassBackward(const Pass& pass, bool in_place);

  // Call this once the result has its history and its tangent.
  void finish(const at::Tensor& result, bool in_place) {
    if (rule.reads_result) save_result(result, in_place);
  }
};

}  // namespace myops::pointwise
