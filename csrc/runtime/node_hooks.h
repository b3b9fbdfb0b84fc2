#pragma once

#include <torch/csrc/autograd/function.h>

namespace myops {

// Whether anyone would notice a gradient that goes around this node.
inline bool has_hooks(torch::autograd::Node& node) {
  return !(node.retains_grad_hooks().empty() && node.tensor_pre_hooks().empty() &&
           node.pre_hooks().empty() && node.post_hooks().empty());
}

}  // namespace myops
