// Registers the layers and their backward operators.
#include <ATen/ops/empty_like.h>
#include <myops/layers/layer.h>
#include <myops/pointwise/dispatch/boxed.h>
#include <myops/runtime/dispatch_keys.h>

namespace myops::layers {
namespace {

using pointwise::boxed;
using torch::jit::Stack;

constexpr std::array kLayers{&kActivatedLinear, &kAntiAliased, &kLaplacianRows, &kPacked,
                             &kTaylorRows};

// Target::decomposed stands for the composition.
void forward_kernel(Target target, const Layer& layer, Stack& stack) {
  const LayerCall call(layer, torch::jit::last(stack, layer.argument_count()));
  const NoAutocast no_autocast;
  const bool is_composed =
      target == Target::decomposed ||
      (target != Target::meta && layer.has_kernels != nullptr && !layer.has_kernels(target, call));
  torch::jit::drop(stack, layer.argument_count());
  stack.emplace_back(is_composed ? compose(call) : layer.forward(target, call));
}

void backward_kernel(Target target, const Layer& layer, Stack& stack) {
  const auto given = torch::jit::last(stack, 2 + layer.argument_count());
  const LayerCall call(layer, given.slice(2));
  const at::Tensor& gradient = given[0].toTensor();
  std::vector<at::Tensor> gradients(call.tensors.size());
  c10::List<at::Tensor> results;
  for (const int64_t i : given[1].toDimVector()) {
    check_fit(i >= 0 && i < std::ssize(gradients) && call.tensors[i].defined() &&
                  call.tensors[i].is_floating_point() && !gradients[i].defined(),
              layer.name);
    results.push_back(gradients[i] = at::empty_like(call.tensors[i]));
    if (target == Target::cpu) advise_huge_pages(gradients[i]);
  }
  if (target != Target::meta && !results.empty()) {
    const NoAutocast no_autocast;
    check_fit(layer.has_kernels == nullptr || layer.has_kernels(target, call), layer.name);
    layer.backward(target, call, gradient, gradients);
  }
  torch::jit::drop(stack, 2 + layer.argument_count());
  stack.emplace_back(std::move(results));
}

void attach_layers(torch::Library& library, Target target) {
  for (const Layer* layer : kLayers) {
    library.impl(layer->name,
                 boxed([=](auto, Stack& stack) { forward_kernel(target, *layer, stack); }));
    if (target == Target::decomposed) continue;
    library.impl(layer->backward_name().c_str(),
                 boxed([=](auto, Stack& stack) { backward_kernel(target, *layer, stack); }));
  }
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  for (const Layer* layer : kLayers) {
    const std::string arguments =
        c10::str("str op, Tensor?[] arguments, float[] numbers, ", layer->own_schema);
    for (const std::string& schema : {
             c10::str(layer->name, '(', arguments, ") -> Tensor"),
             c10::str(layer->backward_name(), "(Tensor gradient, int[] wanted, ", arguments,
                      ") -> Tensor[]"),
         }) {
      library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
    }
  }
}

TORCH_LIBRARY_IMPL(myops, CPU, library) { attach_layers(library, Target::cpu); }
TORCH_LIBRARY_IMPL(myops, CUDA, library) { attach_layers(library, Target::cuda); }
TORCH_LIBRARY_IMPL(myops, Meta, library) { attach_layers(library, Target::meta); }
TORCH_LIBRARY_IMPL(myops, CompositeExplicitAutograd, library) {
  attach_layers(library, Target::decomposed);
}
TORCH_LIBRARY_IMPL(myops, FuncTorchBatched, library) { attach_layers(library, Target::decomposed); }
TORCH_LIBRARY_IMPL(myops, Batched, library) { attach_layers(library, Target::decomposed); }

TORCH_LIBRARY_IMPL(myops, Autograd, library) {
  for (const Layer* layer : kLayers) {
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(layer->name, "");
    library.impl(layer->name,
                 boxed([=](auto keys, Stack& stack) { autograd_kernel(*layer, op, keys, stack); }));
  }
}

}  // namespace
}  // namespace myops::layers
