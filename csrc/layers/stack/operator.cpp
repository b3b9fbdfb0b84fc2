// Registers myops::_stack. The CPU's kernels give the value and the first derivatives of plain
// tensors. All else runs on the composition, whose steps are what modes and transforms see.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <myops/layers/layer.h>
#include <myops/layers/stack/call.h>
#include <myops/runtime/backward_node.h>
#include <torch/library.h>

namespace myops::layers::stack {
namespace {

// Computing the products again takes about a fifth of a step, which pays beyond this.
constexpr int64_t kMostKeptBytes = 32 << 20;

bool are_plain_and_on_cpu(at::TensorList tensors) {
  return std::ranges::all_of(tensors, [](const at::Tensor& tensor) {
    return !tensor.defined() || (tensor.is_cpu() && !at::isTensorSubclassLike(tensor) &&
                                 !torch::autograd::isFwGradDefined(tensor));
  });
}

Call with_contiguous_tensors(Call call) {
  const at::NoGradGuard no_history;
  for (at::Tensor& tensor : call.tensors) {
    if (tensor.defined()) tensor = tensor.contiguous();
  }
  return call;
}

// Its node has an edge for each argument. It saves those, and then the kept products or nothing.
struct StackRule {
  [[nodiscard]] static std::string name() { return "StackBackward"; }

  void collect(torch::dynamo::autograd::CompiledNodeArgs& args) const {
    args.collect(name());
    for (const Call::Step& step : without_tensors.steps) {
      args.collect(step.op);
      args.collect(std::vector<int64_t>(step.places.begin(), step.places.end()));
    }
    args.collect(without_tensors.rows);
    args.collect(without_tensors.numbers);
  }

  [[nodiscard]] variable_list backward(const variable_list& incoming,
                                       const BackwardContext& context) const {
    Call call = without_tensors;
    call.tensors.assign(context.tensors.begin(), context.tensors.end() - 1);
    if (!incoming[0].defined() || context.wanted.empty()) return variable_list(call.tensors.size());
    if (at::GradMode::is_enabled() || !are_plain_and_on_cpu(incoming) ||
        !are_plain_and_on_cpu(context.tensors)) {
      return backward_by_composition([&] { return call.compose(); }, call.tensors, incoming[0],
                                     context.wanted);
    }
    call = with_contiguous_tensors(std::move(call));
    variable_list gradients(call.tensors.size());
    for (const int i : context.wanted)
      gradients[i] = at::zeros(call.tensors[i].sizes(), call.tensors[i].options());
    const Network network = call.network(gradients).value_or(Network{});
    const at::Tensor gradient = layer_tensor(incoming[0], kName).contiguous();
    const at::Tensor& saved = context.tensors.back();
    const at::Tensor kept = saved.defined() ? saved.contiguous() : saved;
    // A hook may have given back anything in place of what was saved.
    check_fit(!network.steps.empty() && element_type_of(gradient.scalar_type()) == network.type &&
                  gradient.numel() == network.rows * network.points * network.places.back().width &&
                  (!kept.defined() ||
                   (kept.dtype() == gradient.dtype() && kept.numel() == kept_length(network))),
              kName);
    backward_on_cpu(network, kept.defined() ? data_of(kept, kName) : nullptr,
                    data_of(gradient, kName));
    return gradients;
  }

  Call without_tensors;
};

at::Tensor run(Call call) {
  if (!are_plain_and_on_cpu(call.tensors)) return call.compose();
  const Call dense = with_contiguous_tensors(call);
  const std::optional<Network> network = dense.network();
  if (!network) return call.compose();

  const at::Tensor& first = call.tensors[call.steps[0].places[0]];
  at::DimVector shape(first.sizes());
  shape.back() = network->places.back().width;
  at::Tensor result = at::empty(shape, first.options());
  const bool records = std::ranges::any_of(call.tensors, needs_history);
  const int64_t length = records ? kept_length(*network) : 0;
  const bool keeps = length > 0 && length * first.element_size() <= kMostKeptBytes;
  const at::Tensor kept = keeps ? at::empty({length}, first.options()) : at::Tensor();
  forward_on_cpu(*network, keeps ? kept.mutable_data_ptr() : nullptr, result.mutable_data_ptr());
  if (!records) return result;

  const variable_list tensors = std::exchange(call.tensors, {});
  const auto node = make_node<BackwardNode<StackRule>>(torch::autograd::collect_next_edges(tensors),
                                                       StackRule{std::move(call)});
  for (const at::Tensor& tensor : tensors) node->save(tensor);
  node->save(kept);
  torch::autograd::set_history(result, node);
  announce_node<NodePointer>(node);
  return result;
}

void stack_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const size_t count = op.schema().arguments().size();
  at::Tensor result = run(Call(torch::jit::last(*stack, count)));
  torch::jit::drop(*stack, count);
  stack->emplace_back(std::move(result));
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  library.def(
      "_stack(str[] formulas, int[] program, int[] rows, Tensor?[] arguments, float[] numbers) -> "
      "Tensor",
      {at::Tag::pt2_compliant_tag});
}

TORCH_LIBRARY_IMPL(myops, CompositeImplicitAutograd, library) {
  library.impl(kName, torch::CppFunction::makeFromBoxedFunction<stack_kernel>());
}

}  // namespace
}  // namespace myops::layers::stack
