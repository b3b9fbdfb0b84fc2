// What Python cannot ask about the tensors that autograd has saved.
#pragma once

#include <pybind11/pybind11.h>

namespace myops {

void bind_saved_tensors(pybind11::module_& module);

}  // namespace myops
