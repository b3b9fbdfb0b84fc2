#include <myops/detection/linear.h>
#include <myops/runtime/torch_private.h>

namespace myops::detection {
namespace {

using torch::autograd::variable_list;
using torch::jit::Stack;

Stack arguments_of(const LinearMap& map, const at::Tensor& boxes) {
  Stack arguments;
  if (boxes.defined()) arguments.emplace_back(boxes);
  arguments.insert(arguments.end(), map.leading.begin(), map.leading.end());
  arguments.insert(arguments.end(), map.sizes.begin(), map.sizes.end());
  arguments.insert(arguments.end(), map.trailing.begin(), map.trailing.end());
  return arguments;
}

at::Tensor apply_map(const char* op, const at::Tensor& x, Stack arguments) {
  if (!x.defined()) return {};
  arguments.emplace(arguments.begin(), x);
  c10::Dispatcher::singleton().findSchemaOrThrow(op, "").callBoxed(arguments);
  return arguments.back().toTensor();
}

class LinearBackward : public torch::autograd::Node {
 public:
  LinearBackward(const char* name, LinearMap map, const at::Tensor& input)
      : Node(torch::autograd::collect_next_edges(input)),
        name_(name),
        map_(std::move(map)),
        boxes_(std::exchange(map_.boxes, {}), /*is_output=*/false) {}

  std::string name() const override { return name_; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    boxes_.reset_data();
  }

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override {
    args.collect(std::string(map_.op));
    args.collect(boxes_, /*is_output=*/false);
    args.collect(map_.sizes);
    for (const Stack* constants : {&map_.leading, &map_.trailing}) {
      for (const c10::IValue& constant : *constants) args.collect(constant, /*nested=*/true);
    }
  }

  variable_list apply_with_saved(const variable_list& incoming,
                                 torch::dynamo::autograd::SwapSavedVariables& saved) override {
    saved.before(boxes_);
    saved.before(map_.sizes);
    const auto backward = [op = map_.op](const variable_list& gradients, const Stack& arguments) {
      return variable_list{apply_map(op, gradients[0], arguments)};
    };
    variable_list results =
        trace_backward(*this, saved, backward, incoming, arguments_of(map_, boxes_.unpack()));
    saved.after(boxes_);
    saved.after(map_.sizes);
    return results;
  }

 protected:
  variable_list apply(variable_list&& incoming) override {
    const std::scoped_lock lock(mutex_);
    return {apply_map(map_.op, incoming[0], arguments_of(map_, boxes_.unpack()))};
  }

 private:
  const char* name_;
  LinearMap map_;
  torch::autograd::SavedVariable boxes_;
};

bool needs_history(const at::Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad() && at::GradMode::is_enabled();
}

}  // namespace

bool is_differentiated(const at::Tensor& tensor) {
  return needs_history(tensor) || torch::autograd::isFwGradDefined(tensor);
}

void run_linear(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack,
                Derivatives (*describe)(c10::ArrayRef<c10::IValue> arguments)) {
  const auto given = torch::jit::last(stack, op.schema().arguments().size());
  const at::Tensor input = given.front().toTensor();
  const Stack arguments = is_differentiated(input) ? given.vec() : Stack{};
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
  }
  if (arguments.empty()) return;

  const auto [name, forward, transposed] = describe(arguments);
  const at::Tensor& result = stack.back().toTensor();
  if (needs_history(input)) {
    const NodePointer node = make_node<LinearBackward>(name, transposed, input);
    torch::autograd::set_history(result, node);
    announce_node(node);
  }
  if (torch::autograd::isFwGradDefined(input)) {
    result._set_fw_grad(
        apply_map(forward.op, input._fw_grad(0), arguments_of(forward, forward.boxes)), 0,
        /*is_inplace_op=*/false);
  }
}

}  // namespace myops::detection
