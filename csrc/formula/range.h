// Formulas that divide by a sum of any size, as exp(x) / sum(exp(x)) does with no maximum taken
// off.
//
// Their terms and their sum may both lie at the edge of the type's range while the quotient is
// near 1. So they are computed as they are written, and with subnormal numbers.
#pragma once

#include <myops/formula/graph.h>

namespace myops::formula {

inline bool is_flushing_primitive(const Step& step) {
  return step.operation == Operation::primitive && kFlushes[step.primitive];
}

// The arguments with a bit in `invariant` have one value for each row.
bool needs_whole_range(const Graph& graph, Arguments arguments, uint64_t invariant);

// The same results, from primitives that flush nothing.
Graph unflushed_graph(const Graph& graph);

}  // namespace myops::formula
