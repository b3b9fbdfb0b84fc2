// The rules of a graph's custom gradients. custom_gradient.h records them.
#pragma once

#include <myops/formula/graph.h>

namespace myops::formula {

// Records a route's rule on these two steps, and returns its result. `places` are the graph's.
int record_rule(const Graph& graph, const std::vector<bool>& in_rule, Recording& recording,
                const std::vector<int>& places, int route, int incoming, int own_result);

// Whether each custom gradient is a multiple of the incoming one. Gradient clipping's is not.
MYOPS_API bool has_linear_rules(const Graph& graph);

// Refuses the custom gradients that would be wrong beside reductions.
MYOPS_API void check_custom_gradients(const Graph& graph);

// The same values, with ordinary steps that have each custom gradient's first derivative.
Graph with_plain_gradients(const Graph& graph);

}  // namespace myops::formula
