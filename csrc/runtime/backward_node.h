// The autograd node of every operator. It is built by hand because torch::autograd::Function
// refuses torch.func.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <myops/runtime/torch_private.h>

namespace myops {

using torch::autograd::variable_list;

inline bool needs_history(const at::Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad() && at::GradMode::is_enabled();
}

inline bool is_differentiated(const at::Tensor& tensor) {
  return needs_history(tensor) || torch::autograd::isFwGradDefined(tensor);
}

// These two are how an Autograd kernel runs the kernels below it. The second is for one that
// writes.
inline void run_below(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                      torch::jit::Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView below;
  op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
}

inline void run_and_bump_version(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                 torch::jit::Stack& stack) {
  const at::AutoDispatchBelowAutograd below;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, &stack);
}

// What a backward is given, beside the gradients of the results.
struct BackwardContext {
  variable_list tensors;  // As they were saved. Some may be undefined.
  std::vector<c10::SymInt> sizes;
  std::vector<int> wanted;  // The edges that need a gradient.
};

class SavingNode : public torch::autograd::Node {
 public:
  explicit SavingNode(torch::autograd::edge_list edges) : Node(std::move(edges)) {}

  std::vector<torch::autograd::SavedVariable>& saved() { return saved_; }

 protected:
  std::vector<torch::autograd::SavedVariable> saved_;
};

// A Rule holds no tensors. It has `name()`; `collect(args)`, which gives compiled autograd all that
// its backward depends on; and `backward(incoming, context)`, with a gradient for each edge.
template <class Rule>
class BackwardNode : public SavingNode {
 public:
  BackwardNode(torch::autograd::edge_list edges, Rule given, std::vector<c10::SymInt> sizes = {})
      : SavingNode(std::move(edges)), rule(std::move(given)), sizes_(std::move(sizes)) {}

  void save(const at::Tensor& argument) { saved_.emplace_back(argument, /*is_output=*/false); }

  // Call this once the result has its history and its tangent. A node saves nothing else then.
  void save_result(const at::Tensor& result, bool in_place) {
    has_saved_result_ = true;
    saved_.emplace_back(result, /*is_output=*/true, in_place && result.is_view());
  }

  std::string name() const override { return rule.name(); }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (auto& variable : saved_) variable.reset_data();
  }

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override {
    rule.collect(args);
    args.collect(saved_, /*is_output=*/has_saved_result_);
    args.collect(sizes_);
  }

  variable_list apply_with_saved(const variable_list& incoming,
                                 torch::dynamo::autograd::SwapSavedVariables& saved) override {
    saved.before(saved_);
    saved.before(sizes_);
    BackwardContext context = restored();
    torch::jit::Stack traced(sizes_.begin(), sizes_.end());
    std::vector<size_t> defined;
    for (size_t i = 0; i < context.tensors.size(); ++i) {
      if (!context.tensors[i].defined()) continue;
      defined.push_back(i);
      traced.emplace_back(std::exchange(context.tensors[i], {}));
    }
    context.sizes.assign(sizes_.size(), 0);
    const auto backward = [rule = rule, context, defined](const variable_list& gradients,
                                                          const torch::jit::Stack& given) {
      BackwardContext filled = context;
      auto next = given.begin();
      for (c10::SymInt& size : filled.sizes) size = (next++)->toSymInt();
      for (const size_t i : defined) filled.tensors[i] = (next++)->toTensor();
      return rule.backward(gradients, filled);
    };
    variable_list results = trace_backward(*this, saved, backward, incoming, traced);
    saved.after(saved_);
    saved.after(sizes_);
    return results;
  }

  Rule rule;

 protected:
  variable_list apply(variable_list&& incoming) override {
    const std::scoped_lock lock(mutex_);
    return rule.backward(incoming, restored());
  }

 private:
  BackwardContext restored() {
    BackwardContext context{{}, sizes_, {}};
    context.tensors.reserve(saved_.size());
    for (const auto& variable : saved_) context.tensors.push_back(variable.unpack(getptr()));
    for (int i = 0; i < static_cast<int>(num_outputs()); ++i) {
      if (task_should_compute_output(i)) context.wanted.push_back(i);
    }
    return context;
  }

  std::vector<c10::SymInt> sizes_;
  bool has_saved_result_ = false;
};

}  // namespace myops
