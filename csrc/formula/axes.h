// What the steps that look along axes mean for shapes.
//
// Every step has a value at each element of the shape that the arguments broadcast to. A reduction
// gives its row's value to each element of that row.
#pragma once

#include <myops/formula/graph.h>

#include <algorithm>
#include <bit>
#include <map>

namespace myops::formula {

// For each axis, counted from the end, a bit for each argument that gives a step its size there.
// With none, the step has the size 1 in eager code.
using Extent = std::array<uint64_t, kMaxAxes>;

inline bool is_reduction(Operation operation) {
  return operation == Operation::sum || operation == Operation::mean ||
         operation == Operation::amax;
}

// Those of a reduction, a length or an index. Other steps have none.
inline Axes axes_of(const Step& step) {
  const bool has_axes = is_reduction(step.operation) || step.operation == Operation::length ||
                        step.operation == Operation::index;
  return has_axes ? static_cast<Axes>(step.value) : 0;
}

MYOPS_API Axes axes_of(const Graph& graph);

// The operand that a step reads only for its shape, or -1.
inline int shape_operand_of(const Step& step) {
  if (step.operation == Operation::length) return step.a;
  return step.operation == Operation::sum ? step.b : -1;
}

// The others. Those that a step does not have are -1.
inline std::array<int, 3> value_operands_of(const Step& step) {
  if (step.operation == Operation::length) return {-1, -1, -1};
  return {step.a, step.operation == Operation::sum ? -1 : step.b, step.c};
}

// Of each step.
std::vector<Extent> extents_of(const Graph& graph);

// For each step, whether a result needs its value, and not only its shape.
std::vector<bool> steps_computed(const Graph& graph);

// Those among `all` along which a step may vary, given its operands'. No argument that has a bit in
// `invariant` does.
Axes variation_of(const Step& step, const std::vector<Axes>& earlier, Axes all, uint64_t invariant);

// The axes that tell a graph's stages apart.
Axes staged_axes_of(const Graph& graph);

// A bit for each parameter that is only added to reduced values or compared with them, as an
// epsilon is. Compiled loops expect one value of it for each row.
uint64_t parameters_of_rows(const Graph& graph, Arguments arguments);

// What a formula asks of the shapes in a call.
struct ShapeRules {
  explicit ShapeRules(const Graph& graph);

  // Whether each element of a result depends on that element of the arguments alone.
  [[nodiscard]] bool is_pointwise() const { return axes == 0 && ndim == 0 && last_axes.empty(); }

  [[nodiscard]] int least_rank() const { return std::max<int>(ndim, std::bit_width(axes)); }

  Axes axes;                     // The arguments must have these.
  Axes nonempty = 0;             // None of these may have the size 0.
  int ndim = 0;                  // Of each input, unless it is 0.
  std::map<int, int> last_axes;  // Each of these arguments may vary only along that many.
};

// Without the steps that state those rules.
Graph without_shape_rules(const Graph& graph);

// Why a step's number does not fit it, or null.
MYOPS_API const char* fault_in_number(const Step& step);

}  // namespace myops::formula
