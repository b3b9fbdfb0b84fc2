#include <myops/python/saved.h>
#include <myops/runtime/backward_node.h>
#include <torch/csrc/autograd/python_cpp_function.h>

namespace myops {
namespace {

using torch::autograd::SavedVariable;

// Torch's own nodes have _raw_saved_* attributes for this.
py::list saved_by(const py::handle& node) {
  py::list found;
  if (!torch::autograd::THPCppFunction_Check(node.ptr())) return found;
  auto* const function = reinterpret_cast<torch::autograd::THPCppFunction*>(node.ptr());
  if (auto* const own = dynamic_cast<SavingNode*>(function->cdata.get())) {
    for (SavedVariable& saved : own->saved())
      found.append(py::cast(&saved, py::return_value_policy::reference_internal, node));
  }
  return found;
}

bool is_unseen_by_python(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->pyobj_slot()->load_pyobj() == nullptr;
}

// The storage's address, or 0 unless it is a plain tensor with a history and no hooks. And whether
// it views a copy that nobody can have written, since only C++ has had it, as autocast's are.
std::pair<uintptr_t, bool> describe_saved(const SavedVariable& saved) {
  const at::Tensor tensor = saved.get_raw_data().value_or(at::Tensor());
  if (!tensor.defined() || !tensor.requires_grad() || tensor.layout() != at::kStrided ||
      tensor.is_nested() || tensor.is_neg() || !tensor.has_storage() ||
      tensor.key_set().has(c10::DispatchKey::Python)) {
    return {0, false};
  }
  const at::Tensor base = tensor.is_view() ? at::Tensor(tensor._base()) : tensor;
  const bool is_cast = is_unseen_by_python(tensor) && is_unseen_by_python(base) &&
                       base._version() == 0 && base.grad_fn() &&
                       base.grad_fn()->name() == "ToCopyBackward0";
  return {reinterpret_cast<uintptr_t>(tensor.storage().unsafeGetStorageImpl()), is_cast};
}

}  // namespace

void bind_saved_tensors(py::module_& module) {
  module.def("saved_by", saved_by);
  module.def("describe_saved", torch::wrap_pybind_function(describe_saved));
}

}  // namespace myops
