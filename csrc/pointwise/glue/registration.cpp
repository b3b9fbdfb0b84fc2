#include <myops/pointwise/glue/kernels.h>
#include <myops/pointwise/glue/registration.h>
#include <myops/runtime/destination.h>

namespace myops::pointwise {
namespace {

using Key = c10::DispatchKey;

template <class Body>
torch::CppFunction boxed(Body body) {
  struct Functor final : c10::OperatorKernel {
    explicit Functor(Body wrapped) : body(wrapped) {}
    void operator()(const c10::OperatorHandle& /*op*/, c10::DispatchKeySet keys, Stack* stack) {
      body(keys, *stack);
    }
    Body body;
  };
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Functor>(body));
}

std::optional<Backend> backend_of(Key key) {
  switch (key) {
    case Key::CPU:
      return Backend::cpu;
    case Key::CUDA:
      return Backend::cuda;
    case Key::Meta:
      return Backend::meta;
    case Key::CompositeExplicitAutograd:  // Every other device.
    case Key::Batched:                    // The older vmap, behind is_grads_batched.
      return Backend::decomposed;
    default:
      return std::nullopt;
  }
}

auto kernel_of(Key key, Writes writes) -> void (*)(const Overload&, c10::DispatchKeySet, Stack&) {
  const bool fresh = writes == Writes::fresh;
  switch (key) {
    case Key::Autograd:
      return autograd_kernel;
    case Key::Functionalize:
      return fresh ? nullptr : functionalize_kernel;
    case Key::FuncTorchBatched:  // Python registers the rule of the fresh forms.
      return fresh ? nullptr : copying_kernel;
    default:
      return nullptr;
  }
}

}  // namespace

void declare(torch::Library& library, const Operator& op) {
  for (const Overload& overload : op.overloads()) {
    library.def(overload.schema().c_str(), {at::Tag::pt2_compliant_tag, at::Tag::pointwise});
  }
}

void attach(torch::Library& library, Key key, const Operator& op) {
  for (const Overload& overload : op.overloads()) {
    if (const auto backend = backend_of(key)) {
      library.impl(overload.name().c_str(), boxed([&overload, on = *backend](auto, Stack& stack) {
                     backend_kernel(on, overload, stack);
                   }));
    } else if (key == Key::ADInplaceOrView && overload.writes != Writes::fresh) {
      library.impl(overload.name().c_str(),
                   torch::CppFunction::makeFromBoxedFunction<version_kernel>());
    } else if (const auto kernel = kernel_of(key, overload.writes)) {
      library.impl(overload.name().c_str(), boxed([&overload, kernel](auto keys, Stack& stack) {
                     kernel(overload, keys, stack);
                   }));
    }
  }
}

void declare_internal(torch::Library& library) {
  library.def(c10::str("_derivative(", kTermSchema, ") -> Tensor").c_str(),
              {at::Tag::pt2_compliant_tag});
  library.def(c10::str("_gradients(", kTermSchema, ", int[] wanted) -> Tensor[]").c_str(),
              {at::Tag::pt2_compliant_tag});
}

void attach_internal(torch::Library& library, Key key) {
  using torch::CppFunction;
  const auto gradients_on = [](Backend backend) {
    return boxed([backend](auto, Stack& stack) { gradients_kernel(backend, stack); });
  };
  if (key == Key::Batched) {
    library.impl("_derivative",
                 boxed([](auto, Stack& stack) { batched_derivative_kernel(stack); }));
    library.impl("_gradients", gradients_on(Backend::decomposed));
  } else if (const auto backend = backend_of(key)) {
    library.impl("_derivative",
                 boxed([on = *backend](auto, Stack& stack) { derivative_kernel(on, stack); }));
    library.impl("_gradients", gradients_on(*backend));
  } else if (key == Key::Autograd) {
    library.impl("_derivative", CppFunction::makeFromBoxedFunction<derivative_autograd_kernel>());
    library.impl("_gradients", CppFunction::makeFromBoxedFunction<gradients_autograd_kernel>());
  } else if (key == Key::FuncTorchBatched) {
    library.impl("_gradients", gradients_on(Backend::decomposed));
  }
}

// What TORCH_LIBRARY_FRAGMENT and TORCH_LIBRARY_IMPL do, for a namespace known only at run time.
// Fragments let several libraries share it.
void register_operator(const char* library, const Definition& definition) {
  static std::mutex mutex;
  static auto* registrations = new std::deque<torch::Library>;
  const std::scoped_lock lock(mutex);

  const std::string name = c10::str(library, "::", Signature(definition.signature).name);
  TORCH_CHECK_VALUE(std::string_view(library) != "myops", name,
                    ": the namespace myops is taken. Choose one of your own");
  if (Operator* existing = Operator::find(name)) {
    existing->redefine(definition);
    return;
  }
  for (const c10::OperatorName& taken : c10::Dispatcher::singleton().getAllOpNames()) {
    TORCH_CHECK_VALUE(taken.name != name && taken.name != name + "_", "myops: cannot define ", name,
                      ", because there is already an operator ", taken.name);
  }
  const Operator& op = Operator::define(library, definition);
  declare(registrations->emplace_back(torch::Library::FRAGMENT, library, std::nullopt, __FILE__,
                                      __LINE__),
          op);
  for (const Key key :
       {Key::CPU, Key::CUDA, Key::Meta, Key::CompositeExplicitAutograd, Key::Autograd,
        Key::ADInplaceOrView, Key::Functionalize, Key::FuncTorchBatched, Key::Batched}) {
    attach(registrations->emplace_back(torch::Library::IMPL, library, key, __FILE__, __LINE__), key,
           op);
  }
}

const char* try_register_operators(const char* library, std::span<const Definition> definitions) {
  thread_local std::string refusal;
  try {
    for (const Definition& definition : definitions) register_operator(library, definition);
    return nullptr;
  } catch (const c10::Error& error) {
    refusal = error.what_without_backtrace();
  } catch (const std::exception& error) {
    refusal = error.what();
  }
  return refusal.c_str();
}

}  // namespace myops::pointwise
