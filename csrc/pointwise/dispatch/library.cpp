// Registers the catalogue.
#include <myops/pointwise/dispatch/registration.h>
#include <myops/pointwise/schemas/internal.h>

namespace myops {
std::span<const pointwise::Definition> catalogue_definitions();  // CMake writes it.
}

namespace myops::pointwise {
namespace {

const std::vector<const Operator*>& catalogue() {
  static const auto operators = [] {
    std::vector<const Operator*> all;
    for (const Definition& definition : catalogue_definitions()) {
      const std::string signature = formula::parse(definition.formula.text).signature;
      const std::string name = c10::str("myops::", formula::Signature(signature).name);
      all.push_back(&Operator::define(Formula::define(name, definition)));
    }
    return all;
  }();
  return operators;
}

void attach_all(torch::Library& library, c10::DispatchKey key) {
  attach_internal(library, key);
  for (const Operator* op : catalogue()) attach(library, key, *op);
}

TORCH_LIBRARY(myops, library) {
  library.def(kEvaluateSchema, {at::Tag::pt2_compliant_tag, at::Tag::flexible_layout});
  for (const Operator* op : catalogue()) declare(library, *op);
}

#define MYOPS_ATTACH(key) \
  TORCH_LIBRARY_IMPL(myops, key, library) { attach_all(library, c10::DispatchKey::key); }
MYOPS_FOR_EACH_DISPATCH_KEY(MYOPS_ATTACH)
#undef MYOPS_ATTACH

}  // namespace
}  // namespace myops::pointwise
