// The parts of autograd that are private to torch and differ between its versions.
// docs/architecture.md lists every private interface that myops relies on.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

namespace myops {

// A shared_ptr in older versions, an intrusive_ptr in newer ones.
using NodePointer = decltype(torch::autograd::Edge::function);

template <class T, class Pointer = NodePointer, class... Arguments>
auto make_node(Arguments&&... arguments) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
    // The deleter frees a long chain of nodes without recursion.
    return std::shared_ptr<T>(new T(std::forward<Arguments>(arguments)...),
                              [](T* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<T>(std::forward<Arguments>(arguments)...);
  }
}

// Tells torch.autograd.graph.node_creation_hook, where there is one, that a node is complete.
template <class Pointer>
void announce_node([[maybe_unused]] const Pointer& node) {
  if constexpr (requires { fire_node_creation_hooks(node); }) fire_node_creation_hooks(node);
}

// Makes `node` the history of a tensor that was written in place. Returns what was attached, which
// for a view is a wrapper around it.
inline NodePointer rebase_history(const at::Tensor& tensor, const NodePointer& node) {
  node->add_input_metadata(tensor);
  torch::autograd::impl::rebase_history(tensor, {node, 0});
  return tensor.is_view() ? tensor._base().grad_fn() : node;
}

// Puts a call of `function(gradients, arguments)` into compiled autograd's graph.
inline torch::autograd::variable_list trace_backward(
    const torch::autograd::Node& node, torch::dynamo::autograd::SwapSavedVariables& saved,
    const torch::autograd::functional_apply_t& function,
    const torch::autograd::variable_list& gradients,
    const torch::autograd::ivalue_list& arguments) {
  namespace compiled = torch::dynamo::autograd;
  std::vector<at::TypePtr> schema;
  schema.reserve(arguments.size());
  for (const c10::IValue& argument : arguments) {
    schema.push_back(argument.isTensor() ? at::TensorType::get() : argument.type());
  }
  const auto& compiler = compiled::getPyCompilerInterface();
  const std::string name = compiler->bind_function(saved.get_py_compiler(), node.name(), function,
                                                   schema, /*is_custom_function=*/true,
                                                   /*is_traceable=*/true);
  using Metadata = std::vector<std::optional<torch::autograd::InputMetadata>>;
  return compiler->call_function(
      saved.get_py_compiler(), "apply_functional", name, gradients, arguments,
      compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(node.next_edges())));
}

}  // namespace myops
