#include <myops/pointwise/autograd/evaluate.h>
#include <myops/pointwise/autograd/node.h>
#include <myops/pointwise/execution/compute.h>
#include <myops/pointwise/schemas/internal.h>
#include <myops/runtime/dispatch_keys.h>

namespace myops::pointwise {
namespace {

Tensors tangents_of(const Pass& pass) {
  Pass forward = pass;
  Derivation derivation{Derivation::Kind::forward};
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    if (!torch::autograd::isFwGradDefined(tensor)) return;
    derivation.arguments.push_back(position);
    forward.arguments[position].tensor = tensor._fw_primal(0);
    forward.arguments.push_back({tensor._fw_grad(0)});
  });
  forward.routine = &pass.routine->derive(derivation);
  return evaluate(forward);
}

}  // namespace

std::optional<Target> plain_target(const Pass& pass) {
  using Key = c10::DispatchKey;
  constexpr c10::DispatchKeySet kPlain{
      Key::CPU,         Key::CUDA,         Key::AutogradCPU,     Key::AutogradCUDA,
      Key::AutocastCPU, Key::AutocastCUDA, Key::ADInplaceOrView, Key::BackendSelect};
  c10::DispatchKeySet keys = included_keys();
  pass.for_each_tensor([&](int /*position*/, const at::Tensor& x) { keys = keys | x.key_set(); });
  if (!kPlain.isSupersetOf(keys) || is_below_autograd()) return {};
  return keys.has(Key::CUDA) ? Target::cuda : Target::cpu;
}

Needs::Needs(const Pass& pass) {
  pass.for_each_tensor([&](int /*position*/, const at::Tensor& tensor) {
    history = history || needs_history(tensor);
    tangent = tangent || torch::autograd::isFwGradDefined(tensor);
  });
}

Tensors run_differentiably(const Pass& pass, c10::function_ref<Tensors()> run) {
  const Needs needs(pass);
  decltype(make_node<PassBackward>(pass, false)) node;
  if (needs.history) node = make_node<PassBackward>(pass, /*in_place=*/false);
  Tensors results = [&] {
    const at::AutoDispatchBelowADInplaceOrView below;
    return run();
  }();
  for (size_t r = 0; node && r < results.size(); ++r)
    torch::autograd::set_history(results[r], node);
  if (needs.tangent) {
    const Tensors tangents = tangents_of(pass);
    for (size_t r = 0; r < results.size(); ++r) {
      results[r]._set_fw_grad(tangents[r], 0, /*is_inplace_op=*/false);
    }
  }
  if (node) {
    node->finish(results[0], /*in_place=*/false);
    announce_node<NodePointer>(node);
  }
  return results;
}

Tensors evaluate(const Pass& pass) {
  const auto target = plain_target(pass);
  if (!target) return call_evaluate(pass);
  return run_differentiably(pass, [&] { return compute(*target, pass); });
}

}  // namespace myops::pointwise
