// The Python module: build facts, operators, and a call path without torch.ops' overhead.
#include <ATen/PythonTorchFunctionTLS.h>
#include <myops/api/invoke.h>
#include <myops/pointwise/autograd/evaluate.h>
#include <myops/pointwise/schemas/operator.h>
#include <myops/python/formula.h>
#include <myops/python/saved.h>
#include <myops/python/wanted.h>
#include <myops/runtime/cache.h>
#include <myops/runtime/capability.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/Dtype.h>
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

PyObject* tuple_of(at::TensorList results) {
  py::tuple tuple(results.size());
  for (size_t r = 0; r < results.size(); ++r) {
    tuple[r] = py::reinterpret_steal<py::object>(THPVariable_Wrap(results[r]));
  }
  return tuple.release().ptr();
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
  if (callee.op.results > 1) {
    return tuple_of([&] {
      const py::gil_scoped_release others_may_run;
      return pointwise::invoke_for_all(callee.op, arguments);
    }());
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
template <auto kFunction, class Held>
py::object holding(Held held) {
  static PyMethodDef method{"call",
                            reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(kFunction)),
                            METH_FASTCALL, nullptr};
  const py::capsule capsule(new Held(std::move(held)),
                            [](void* owned) { delete static_cast<Held*>(owned); });
  return py::reinterpret_steal<py::object>(PyCFunction_New(&method, capsule.ptr()));
}

py::object make_caller(const std::string& name, Py_ssize_t inputs, int writes) {
  return holding<call>(Callee{pointwise::find_operator(name), inputs, static_cast<Writes>(writes)});
}

// Like `call`, for a formula that has no operator. The capsule holds a Pass with no arguments, and
// the results are a tuple.
PyObject* evaluate(PyObject* capsule, PyObject* const* given, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  auto pass = *static_cast<const pointwise::Pass*>(PyCapsule_GetPointer(capsule, nullptr));
  if (count != pass.routine->arguments.count) Py_RETURN_NONE;
  for (PyObject* object : std::span(given, count)) {
    if (THPVariable_CheckExact(object)) {
      const at::Tensor& tensor = THPVariable_Unpack(object);
      const bool has_kernels = tensor.is_cpu() || tensor.is_cuda();
      if (!has_kernels || tensor.layout() != at::kStrided || tensor.is_nested()) Py_RETURN_NONE;
      pass.arguments.push_back({tensor});
    } else if (PyFloat_CheckExact(object) || PyLong_CheckExact(object)) {
      pass.arguments.push_back({{}, py::handle(object).cast<double>()});
    } else {
      Py_RETURN_NONE;
    }
  }
  pointwise::Tensors results;
  {
    const py::gil_scoped_release others_may_run;
    results = pointwise::evaluate(pass);
  }
  return tuple_of(results);
  END_HANDLE_TH_ERRORS
}

// Each result has `dtype`, or else the type computed in.
py::object make_evaluator(const PythonFormula& formula, const py::object& dtype,
                          const std::vector<bool>& is_wide) {
  pointwise::Pass pass{.formula = formula.pointer, .result_specs = {}};
  TORCH_CHECK(THPDtype_Check(dtype.ptr()) && std::ssize(is_wide) == pass.routine->result_count(),
              "myops: the types do not fit the formula");
  pass.dtype = reinterpret_cast<THPDtype*>(dtype.ptr())->scalar_type;
  for (const bool wide : is_wide) {
    pass.result_specs.push_back(wide ? pointwise::kAsWideValue : pointwise::kAsValue);
  }
  return holding<evaluate>(std::move(pass));
}

// The overloads' names, for each Writes, by whether some parameters are tensors and some numbers.
std::map<std::pair<bool, bool>, std::vector<std::string>> overloads_of(const std::string& name) {
  const pointwise::Operator& op = pointwise::find_operator(name);
  std::map<std::pair<bool, bool>, std::vector<std::string>> names;
  for (const bool tensors : {false, true}) {
    for (const bool numbers : {false, true}) {
      for (const Writes writes : {Writes::functional, Writes::in_place, Writes::out}) {
        const pointwise::Overload& overload = op.choose(tensors, numbers, writes);
        names[{tensors, numbers}].push_back(overload.exists() ? overload.name() : "");
      }
    }
  }
  return names;
}

// Also for the operators that there already are. It is for those of libraries, so it cannot fail.
void for_each_operator(const py::function& callback) {
  static py::handle listener;
  listener = callback.inc_ref();
  for (const std::string& name : pointwise::watch_operators([](const std::string& added) {
         const py::gil_scoped_acquire gil;
         try {
           listener(added);
         } catch (py::error_already_set& error) {
           // Python raises an interrupt once the library has loaded.
           error.matches(PyExc_KeyboardInterrupt) ? PyErr_SetInterrupt()
                                                  : error.discard_as_unraisable(added.c_str());
         }
       })) {
    callback(name);
  }
}

py::bytes cache_folder_as_bytes() {
  try {
    return cache_folder().string();
  } catch (const std::system_error& error) {
    const auto reason = py::bytes(error.what()).attr("decode")("utf-8", "replace");
    PyErr_SetObject(PyExc_OSError, py::make_tuple(error.code().value(), reason).ptr());
    throw py::error_already_set();
  }
}

// torch.ops would print an operator's warnings, where Python's filters cannot see them.
pybind11::object call_with_warnings(const pybind11::object& op, const pybind11::tuple& arguments) {
  return op(*arguments);
}

}  // namespace
}  // namespace myops

PYBIND11_MODULE(_C, module) {
  module.def("call_with_warnings", torch::wrap_pybind_function(myops::call_with_warnings));
  module.def("cpu_capability", torch::wrap_pybind_function(myops::cpu_capability));
  module.def("cap_cpu_capability", torch::wrap_pybind_function(myops::cap_cpu_capability));
  module.def("cache_folder", myops::cache_folder_as_bytes);
  module.def("formula_keys", myops::pointwise::formula_keys);
  myops::bind_formulas(module);
  myops::bind_saved_tensors(module);
  myops::bind_wanted_gradients(module);
  module.def("overloads_of", torch::wrap_pybind_function(myops::overloads_of));
  module.def("define_operator",
             torch::wrap_pybind_function_no_gil(myops::pointwise::define_operator));
  module.def("for_each_operator", myops::for_each_operator);
  module.def("make_evaluator", torch::wrap_pybind_function(myops::make_evaluator));
  module.def("make_caller", torch::wrap_pybind_function(myops::make_caller));
}
