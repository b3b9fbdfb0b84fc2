#include <myops/layers/layer.h>
#include <myops/runtime/backward_node.h>
#include <myops/runtime/dispatch_keys.h>
#include <torch/csrc/autograd/autograd.h>

namespace myops::layers {
namespace {

using Key = c10::DispatchKey;

bool is_transformed(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kTransforms{Key::Batched, Key::FuncTorchBatched,
                                            Key::FuncTorchGradWrapper};
  return tensor.defined() &&
         (tensor.key_set().has_any(kTransforms) || torch::autograd::isFwGradDefined(tensor));
}

variable_list in_their_places(variable_list computed, const std::vector<int>& wanted,
                              size_t count) {
  variable_list gradients(count);
  for (size_t i = 0; i < wanted.size(); ++i) gradients[wanted[i]] = std::move(computed[i]);
  return gradients;
}

variable_list backward_by_kernel(const LayerCall& call, const at::Tensor& gradient,
                                 const std::vector<int>& wanted) {
  torch::jit::Stack stack = call.to_stack();
  stack.insert(stack.begin(), {gradient, std::vector<int64_t>(wanted.begin(), wanted.end())});
  c10::Dispatcher::singleton()
      .findSchemaOrThrow(call.layer->backward_name().c_str(), "")
      .callBoxed(stack);
  return in_their_places(stack.back().toTensorVector(), wanted, call.tensors.size());
}

// Its node saves the call's tensors, and has an edge for each.
struct LayerRule {
  [[nodiscard]] std::string name() const { return without_tensors.layer->node_name; }

  void collect(torch::dynamo::autograd::CompiledNodeArgs& args) const {
    args.collect(name());
    args.collect(without_tensors.formula->key);
    args.collect(without_tensors.numbers);
    for (const c10::IValue& option : without_tensors.options) args.collect(option, /*nested=*/true);
  }

  [[nodiscard]] variable_list backward(const variable_list& incoming,
                                       const BackwardContext& context) const {
    without_tensors.formula->check_is_current();
    LayerCall call = without_tensors;
    call.tensors = context.tensors;
    const at::Tensor& gradient = incoming[0];
    if (!gradient.defined() || context.wanted.empty()) return variable_list(call.tensors.size());
    if (!at::GradMode::is_enabled() && !is_transformed(gradient))
      return backward_by_kernel(call, gradient, context.wanted);
    return backward_by_composition([&] { return compose(call); }, call.tensors, gradient,
                                   context.wanted);
  }

  LayerCall without_tensors;
};

bool has_kernels(const LayerCall& call) {
  bool is_on_cuda = false;
  for (const at::Tensor& tensor : call.tensors) {
    if (!tensor.defined() || tensor.is_cpu()) continue;
    if (!tensor.is_cuda()) return false;
    is_on_cuda = true;
  }
  return call.layer->has_kernels == nullptr ||
         call.layer->has_kernels(is_on_cuda ? Target::cuda : Target::cpu, call);
}

}  // namespace

at::Tensor compose(const LayerCall& call) {
  const NoAutocast no_autocast;
  return call.layer->compose(call);
}

variable_list backward_by_composition(c10::function_ref<at::Tensor()> composition,
                                      variable_list& tensors, const at::Tensor& gradient,
                                      const std::vector<int>& wanted) {
  const bool creates_graph = at::GradMode::is_enabled();
  const at::AutoGradMode recording(true);
  variable_list inputs;
  // One tensor may be given twice, or be computed from another. Aliases keep their gradients apart.
  for (const int i : wanted) {
    at::Tensor& tensor = tensors[i];
    tensor = tensor.requires_grad() ? tensor.alias() : tensor.detach().requires_grad_();
    inputs.push_back(tensor);
  }
  return in_their_places(torch::autograd::grad({composition()}, inputs, {gradient}, creates_graph,
                                               creates_graph, /*allow_unused=*/true),
                         wanted, tensors.size());
}

void autograd_kernel(const Layer& layer, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                     torch::jit::Stack& stack) {
  LayerCall call(layer, torch::jit::last(stack, layer.argument_count()));
  const bool records = std::ranges::any_of(call.tensors, needs_history);
  if (std::ranges::any_of(call.tensors, is_transformed) || (records && !has_kernels(call))) {
    torch::jit::drop(stack, layer.argument_count());
    stack.emplace_back(compose(call));
    return;
  }
  run_below(op, keys, stack);
  if (!records) return;
  const variable_list tensors = std::exchange(call.tensors, {});
  const auto node = make_node<BackwardNode<LayerRule>>(torch::autograd::collect_next_edges(tensors),
                                                       LayerRule{call});
  for (const at::Tensor& tensor : tensors) node->save(tensor);
  torch::autograd::set_history(stack.back().toTensor(), node);
  announce_node<NodePointer>(node);
}

}  // namespace myops::layers
