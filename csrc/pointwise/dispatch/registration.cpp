#include <myops/pointwise/dispatch/boxed.h>
#include <myops/pointwise/dispatch/call.h>
#include <myops/pointwise/dispatch/registration.h>
#include <myops/runtime/destination.h>

namespace myops::pointwise {
namespace {

using Key = c10::DispatchKey;

std::optional<Target> target_of(Key key) {
  switch (key) {
    case Key::CPU:
      return Target::cpu;
    case Key::CUDA:
      return Target::cuda;
    case Key::Meta:
      return Target::meta;
    case Key::CompositeExplicitAutograd:  // Every other device.
    case Key::Batched:                    // The older vmap, behind is_grads_batched.
      return Target::decomposed;
    default:
      return std::nullopt;
  }
}

auto kernel_of(Key key, Writes writes) -> void (*)(const Overload&, c10::DispatchKeySet, Stack&) {
  const bool functional = writes == Writes::functional;
  switch (key) {
    case Key::Autograd:
      return autograd_kernel;
    case Key::Functionalize:
      return functional ? nullptr : functionalize_kernel;
    case Key::FuncTorchBatched:  // Python registers the rule of the functional forms.
      return functional ? nullptr : copying_kernel;
    default:
      return nullptr;
  }
}

}  // namespace

void declare(torch::Library& library, const Operator& op) {
  std::vector tags{at::Tag::pt2_compliant_tag, at::Tag::flexible_layout};
  if (op.is_pointwise) tags.push_back(at::Tag::pointwise);
  for (const Overload& overload : op.overloads()) {
    if (overload.exists()) library.def(overload.schema().c_str(), std::as_const(tags));
  }
}

void attach(torch::Library& library, Key key, const Operator& op) {
  for (const Overload& overload : op.overloads()) {
    if (!overload.exists()) continue;
    if (const auto target = target_of(key)) {
      library.impl(overload.name().c_str(), boxed([&overload, on = *target](auto, Stack& stack) {
                     target_kernel(on, overload, stack);
                   }));
    } else if (key == Key::ADInplaceOrView && overload.writes != Writes::functional) {
      library.impl(overload.name().c_str(),
                   torch::CppFunction::makeFromBoxedFunction<version_kernel>());
    } else if (const auto kernel = kernel_of(key, overload.writes)) {
      library.impl(overload.name().c_str(), boxed([&overload, kernel](auto keys, Stack& stack) {
                     kernel(overload, keys, stack);
                   }));
    }
  }
}

void attach_internal(torch::Library& library, Key key) {
  using torch::CppFunction;
  if (key == Key::Batched) {
    library.impl("_evaluate", CppFunction::makeFromBoxedFunction<evaluate_batched_kernel>());
  } else if (const auto target = target_of(key)) {
    library.impl("_evaluate",
                 boxed([on = *target](auto, Stack& stack) { evaluate_kernel(on, stack); }));
  } else if (key == Key::Autograd) {
    library.impl("_evaluate", CppFunction::makeFromBoxedFunction<evaluate_autograd_kernel>());
  }
}

}  // namespace myops::pointwise
