// Computes passes so that they can be differentiated, in both modes.
#pragma once

#include <c10/util/FunctionRef.h>
#include <myops/pointwise/execution/compute.h>

namespace myops::pointwise {

// What autograd wants of a call.
struct Needs {
  explicit Needs(const Pass& pass);
  [[nodiscard]] bool any() const { return history || tangent; }

  bool history = false;
  bool tangent = false;
};

// Gives the results of `run`, which computes the pass, their history and their tangents.
Tensors run_differentiably(const Pass& pass, c10::function_ref<Tensors()> run);

// Where the dispatcher would go straight from autograd to a target.
std::optional<Target> plain_target(const Pass& pass);

// What myops::_evaluate does. Plain tensors, with no mode or transform active, skip the dispatcher.
MYOPS_API Tensors evaluate(const Pass& pass);

}  // namespace myops::pointwise
