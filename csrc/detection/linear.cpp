#include <myops/detection/linear.h>

namespace myops::detection {
namespace {

using torch::jit::Stack;

at::Tensor apply_map(const LinearMap& map, const at::Tensor& x) {
  if (!x.defined()) return {};
  Stack arguments{x};
  if (map.boxes.defined()) arguments.emplace_back(map.boxes);
  arguments.insert(arguments.end(), map.leading.begin(), map.leading.end());
  arguments.insert(arguments.end(), map.sizes.begin(), map.sizes.end());
  arguments.insert(arguments.end(), map.trailing.begin(), map.trailing.end());
  c10::Dispatcher::singleton().findSchemaOrThrow(map.op, "").callBoxed(arguments);
  return arguments.back().toTensor();
}

// Its node keeps the map's boxes and sizes.
struct LinearRule {
  [[nodiscard]] std::string name() const { return node_name; }

  void collect(torch::dynamo::autograd::CompiledNodeArgs& args) const {
    args.collect(std::string(map.op));
    for (const Stack* constants : {&map.leading, &map.trailing}) {
      for (const c10::IValue& constant : *constants) args.collect(constant, /*nested=*/true);
    }
  }

  [[nodiscard]] variable_list backward(const variable_list& incoming,
                                       const BackwardContext& context) const {
    return {apply_map({map.op, context.tensors[0], map.leading, context.sizes, map.trailing},
                      incoming[0])};
  }

  const char* node_name;
  LinearMap map;
};

}  // namespace

void run_linear(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack,
                Derivatives (*describe)(c10::ArrayRef<c10::IValue> arguments)) {
  const auto given = torch::jit::last(stack, op.schema().arguments().size());
  const at::Tensor input = given.front().toTensor();
  const Stack arguments = is_differentiated(input) ? given.vec() : Stack{};
  run_below(op, keys, stack);
  if (arguments.empty()) return;

  const auto [name, forward, transposed] = describe(arguments);
  const at::Tensor& result = stack.back().toTensor();
  if (needs_history(input)) {
    const LinearRule rule{name, {transposed.op, {}, transposed.leading, {}, transposed.trailing}};
    const auto node = make_node<BackwardNode<LinearRule>>(
        torch::autograd::collect_next_edges(input), rule, transposed.sizes);
    node->save(transposed.boxes);
    torch::autograd::set_history(result, node);
    announce_node<NodePointer>(node);
  }
  if (torch::autograd::isFwGradDefined(input)) {
    result._set_fw_grad(apply_map(forward, input._fw_grad(0)), 0,
                        /*is_inplace_op=*/false);
  }
}

}  // namespace myops::detection
