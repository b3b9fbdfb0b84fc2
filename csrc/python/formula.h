// Formulas in Python, and the graphs that it builds.
#pragma once

#include <myops/pointwise/execution/formula.h>
#include <pybind11/pybind11.h>

namespace myops {

struct PythonFormula {
  pointwise::FormulaPointer pointer;
};

void bind_formulas(pybind11::module_& module);

}  // namespace myops
