// The only code that sees Python: build facts, and a call path without torch.ops' overhead.
#include <ATen/PythonTorchFunctionTLS.h>
#include <myops/api/invoke.h>
#include <myops/runtime/capability.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

namespace myops {
namespace {

namespace py = pybind11;

struct Callee {
  const pointwise::Operator& op;
  Py_ssize_t inputs;
  Writes writes;
};

bool append(c10::SmallVectorImpl<Parameter>& arguments, PyObject* object, bool is_input) {
  if (THPVariable_CheckExact(object)) {
    arguments.emplace_back(THPVariable_Unpack(object));
  } else if (is_input) {
    return false;
  } else if (PyFloat_CheckExact(object)) {
    arguments.emplace_back(PyFloat_AS_DOUBLE(object));
  } else if (PyLong_CheckExact(object)) {
    int overflow = 0;
    arguments.emplace_back(static_cast<int64_t>(PyLong_AsLongLongAndOverflow(object, &overflow)));
    return overflow == 0;
  } else if (object == Py_None) {
    arguments.emplace_back(std::nullopt);
  } else {
    return false;
  }
  return true;
}

// Returns None, having done nothing, unless every argument is a plain tensor or number. The caller
// then goes through torch.ops, which knows subclasses, proxies and __torch_function__ modes.
PyObject* call(PyObject* capsule, PyObject* const* given, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  if (at::impl::torch_function_mode_enabled()) Py_RETURN_NONE;
  const auto& callee = *static_cast<const Callee*>(PyCapsule_GetPointer(capsule, nullptr));
  at::Tensor out;
  if (callee.writes == Writes::out) {
    if (count == 0 || !THPVariable_CheckExact(given[count - 1])) Py_RETURN_NONE;
    out = THPVariable_Unpack(given[--count]);
  }
  c10::SmallVector<Parameter, 6> arguments;
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!append(arguments, given[i], i < callee.inputs)) Py_RETURN_NONE;
  }
  at::Tensor result;
  {
    const py::gil_scoped_release others_may_run;
    result = pointwise::invoke(callee.op, arguments, callee.writes, out);
  }
  return THPVariable_Wrap(std::move(result));
  END_HANDLE_TH_ERRORS
}

// A plain C function, since pybind11's own dispatch would cost as much as a small kernel.
py::object make_caller(const std::string& name, Py_ssize_t inputs, int writes) {
  static PyMethodDef method{"call",
                            reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)),
                            METH_FASTCALL, nullptr};
  const py::capsule callee(
      new Callee{pointwise::find_operator(name), inputs, static_cast<Writes>(writes)},
      [](void* owned) { delete static_cast<Callee*>(owned); });
  return py::reinterpret_steal<py::object>(PyCFunction_New(&method, callee.ptr()));
}

}  // namespace
}  // namespace myops

PYBIND11_MODULE(_C, module) {
  module.def("cpu_capability", torch::wrap_pybind_function(myops::cpu_capability));
  module.def("cap_cpu_capability", torch::wrap_pybind_function(myops::cap_cpu_capability));
  module.def("built_with_cuda", myops::built_with_cuda);
  module.def("formula_keys", myops::pointwise::formula_keys);
  module.def("make_caller", torch::wrap_pybind_function(myops::make_caller));
}
