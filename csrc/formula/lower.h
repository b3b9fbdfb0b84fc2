// Takes from a graph the steps that computing it has no use for.
#pragma once

#include <myops/formula/element.h>
#include <myops/formula/graph.h>

#include <compare>

namespace myops::formula {

// What the steps `type_index`, `cast`, `narrow` and `widen` depend on.
struct Types {
  ElementType result;
  uint64_t wide_parameters = 0;  // A bit for each that is a tensor with axes, of more than 16 bits.
  bool in_float64 = false;
  uint64_t other_parameters = 0;  // A bit for each that is not a tensor of the result's type.

  auto operator<=>(const Types& other) const = default;
};

MYOPS_API bool depends_on_types(const Graph& graph);

// The graph for calls of these types, without those four steps.
MYOPS_API Graph specialize(const Graph& graph, Types types);

// The same, and without the steps that only steer gradients.
MYOPS_API Graph lower(const Graph& graph, Types types);

// For each result of `part`, a result of `whole` of its own that has the same steps; or nothing.
MYOPS_API std::vector<int> find_results(const Graph& part, const Graph& whole);

}  // namespace myops::formula
