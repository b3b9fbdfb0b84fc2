// What Python cannot ask about the backward pass that is running.
#pragma once

#include <pybind11/pybind11.h>

namespace myops {

void bind_wanted_gradients(pybind11::module_& module);

}  // namespace myops
