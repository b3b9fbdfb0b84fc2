#include <ATen/core/dispatch/Dispatcher.h>
#include <myops/layers/autograd.h>
#include <myops/runtime/torch_private.h>
#include <torch/csrc/autograd/autograd.h>

namespace myops::layers {
namespace {

using torch::autograd::variable_list;
using Key = c10::DispatchKey;

bool is_transformed(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kTransforms{Key::Batched, Key::FuncTorchBatched,
                                            Key::FuncTorchGradWrapper};
  return tensor.defined() &&
         (tensor.key_set().has_any(kTransforms) || torch::autograd::isFwGradDefined(tensor));
}

variable_list backward_by_kernel(const Call& call, const at::Tensor& gradient,
                                 const std::vector<int64_t>& wanted) {
  torch::jit::Stack stack = call.to_stack();
  stack.insert(stack.begin(), {gradient, wanted});
  c10::Dispatcher::singleton()
      .findSchemaOrThrow(call.layer->backward_name().c_str(), "")
      .callBoxed(stack);
  return stack.back().toTensorVector();
}

variable_list backward_by_composition(Call call, const at::Tensor& gradient,
                                      const std::vector<int64_t>& wanted) {
  const bool creates_graph = at::GradMode::is_enabled();
  const at::AutoGradMode recording(true);
  variable_list inputs;
  // One tensor may be given twice, or be computed from another. Aliases keep their gradients apart.
  for (const int64_t i : wanted) inputs.push_back(call.tensors[i] = call.tensors[i].alias());
  return torch::autograd::grad({compose(call)}, inputs, {gradient}, creates_graph, creates_graph,
                               /*allow_unused=*/true);
}

variable_list backward(const Call& call, const at::Tensor& gradient,
                       const std::vector<int64_t>& wanted) {
  variable_list gradients(call.tensors.size());
  if (!gradient.defined() || wanted.empty()) return gradients;
  variable_list computed = at::GradMode::is_enabled() || is_transformed(gradient)
                               ? backward_by_composition(call, gradient, wanted)
                               : backward_by_kernel(call, gradient, wanted);
  for (size_t i = 0; i < wanted.size(); ++i) gradients[wanted[i]] = std::move(computed[i]);
  return gradients;
}

// It saves the call's tensors, and has an edge for each.
class LayerBackward : public torch::autograd::Node {
 public:
  explicit LayerBackward(Call call)
      : Node(torch::autograd::collect_next_edges(call.tensors)), call_(std::move(call)) {
    for (at::Tensor& tensor : call_.tensors) {
      saved_.emplace_back(std::exchange(tensor, {}), /*is_output=*/false);
    }
  }

  std::string name() const override { return call_.layer->node_name; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (auto& variable : saved_) variable.reset_data();
  }

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override {
    args.collect(name());
    args.collect(call_.formula->key);
    args.collect(call_.numbers);
    for (const c10::IValue& option : call_.options) args.collect(option, /*nested=*/true);
    args.collect(saved_, /*is_output=*/false);
  }

  variable_list apply_with_saved(const variable_list& incoming,
                                 torch::dynamo::autograd::SwapSavedVariables& saved) override {
    saved.before(saved_);
    torch::jit::Stack tensors;
    for (const at::Tensor& tensor : restored().tensors) {
      if (tensor.defined()) tensors.emplace_back(tensor);
    }
    const auto run = [call = call_, wanted = wanted(), is_given = given_tensors()](
                         const variable_list& gradients, const torch::jit::Stack& given) {
      Call filled = call;
      auto next = given.begin();
      for (size_t i = 0; i < is_given.size(); ++i) {
        if (is_given[i]) filled.tensors[i] = (next++)->toTensor();
      }
      return backward(filled, gradients[0], wanted);
    };
    variable_list results = trace_backward(*this, saved, run, incoming, tensors);
    saved.after(saved_);
    return results;
  }

 protected:
  variable_list apply(variable_list&& incoming) override {
    const std::scoped_lock lock(mutex_);
    return backward(restored(), incoming[0], wanted());
  }

 private:
  Call restored() {
    call_.formula->check_is_current();
    Call call = call_;
    for (size_t i = 0; i < saved_.size(); ++i) call.tensors[i] = saved_[i].unpack();
    return call;
  }

  std::vector<bool> given_tensors() {
    std::vector<bool> is_given;
    for (const at::Tensor& tensor : restored().tensors) is_given.push_back(tensor.defined());
    return is_given;
  }

  [[nodiscard]] std::vector<int64_t> wanted() const {
    std::vector<int64_t> positions;
    for (int64_t i = 0; i < std::ssize(saved_); ++i) {
      if (task_should_compute_output(i)) positions.push_back(i);
    }
    return positions;
  }

  Call call_;  // Without its tensors.
  std::vector<torch::autograd::SavedVariable> saved_;
};

bool has_kernels(const Call& call) {
  bool is_on_cuda = false;
  for (const at::Tensor& tensor : call.tensors) {
    if (!tensor.defined() || tensor.is_cpu()) continue;
    if (!tensor.is_cuda()) return false;
    is_on_cuda = true;
  }
  return call.layer->has_kernels == nullptr ||
         call.layer->has_kernels(is_on_cuda ? Backend::cuda : Backend::cpu, call);
}

}  // namespace

at::Tensor compose(const Call& call) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return call.layer->compose(call);
}

void autograd_kernel(const Layer& layer, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                     torch::jit::Stack& stack) {
  const Call call(layer, torch::jit::last(stack, layer.argument_count()));
  const bool needs_history =
      at::GradMode::is_enabled() &&
      std::ranges::any_of(call.tensors, [](auto& x) { return x.defined() && x.requires_grad(); });
  if (std::ranges::any_of(call.tensors, is_transformed) || (needs_history && !has_kernels(call))) {
    torch::jit::drop(stack, layer.argument_count());
    stack.emplace_back(compose(call));
    return;
  }
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
  }
  if (!needs_history) return;
  const NodePointer node = make_node<LayerBackward>(call);
  torch::autograd::set_history(stack.back().toTensor(), node);
  announce_node(node);
}

}  // namespace myops::layers
