// The derivatives of a graph, which are graphs too.
//
// A derived graph takes its parent's arguments, and after them its own factors.
#pragma once

#include <myops/formula/graph.h>

namespace myops::formula {

// Reverse mode: the gradient in each `wanted` argument. It takes one more factor for each result in
// `given`, which is that result's gradient.
MYOPS_API Graph backward_graph(const Graph& graph, Arguments arguments, std::span<const int> wanted,
                               std::span<const int> given);

// Forward mode: each result's tangent. It takes one more factor for each argument in `seeded`.
MYOPS_API Graph forward_graph(const Graph& graph, Arguments arguments, std::span<const int> seeded);

// Each result's derivative in one argument. It takes no factor.
MYOPS_API Graph partial_graph(const Graph& graph, int argument);

// Each result times one more factor.
MYOPS_API Graph scaled_graph(const Graph& graph, Arguments arguments);

// A Slope of a result y, with its own derivatives taken in the x that gave y.
MYOPS_API Graph chained_graph(const Graph& slope);

// For each result of a formula, a bit for each argument that its gradient reaches.
std::vector<uint64_t> arguments_reached(const Graph& graph);

}  // namespace myops::formula
