// Registers the catalogue.
#include <myops/pointwise/glue/registration.h>

namespace myops {
std::span<const pointwise::Definition> catalogue_definitions();  // CMake writes it.
}

namespace myops::pointwise {
namespace {

const std::vector<const Operator*>& catalogue() {
  static const auto operators = [] {
    std::vector<const Operator*> all;
    for (const Definition& definition : catalogue_definitions()) {
      all.push_back(&Operator::define("myops", definition));
    }
    return all;
  }();
  return operators;
}

void attach_all(torch::Library& library, c10::DispatchKey key) {
  attach_internal(library, key);
  for (const Operator* op : catalogue()) attach(library, key, *op);
}

using Key = c10::DispatchKey;

TORCH_LIBRARY(myops, library) {
  declare_internal(library);
  for (const Operator* op : catalogue()) declare(library, *op);
}

TORCH_LIBRARY_IMPL(myops, CPU, library) { attach_all(library, Key::CPU); }
TORCH_LIBRARY_IMPL(myops, CUDA, library) { attach_all(library, Key::CUDA); }
TORCH_LIBRARY_IMPL(myops, Meta, library) { attach_all(library, Key::Meta); }
TORCH_LIBRARY_IMPL(myops, CompositeExplicitAutograd, library) {
  attach_all(library, Key::CompositeExplicitAutograd);
}
TORCH_LIBRARY_IMPL(myops, Autograd, library) { attach_all(library, Key::Autograd); }
TORCH_LIBRARY_IMPL(myops, ADInplaceOrView, library) { attach_all(library, Key::ADInplaceOrView); }
TORCH_LIBRARY_IMPL(myops, Functionalize, library) { attach_all(library, Key::Functionalize); }
TORCH_LIBRARY_IMPL(myops, FuncTorchBatched, library) { attach_all(library, Key::FuncTorchBatched); }
TORCH_LIBRARY_IMPL(myops, Batched, library) { attach_all(library, Key::Batched); }

}  // namespace
}  // namespace myops::pointwise
