// The one rule for infinities and NaN.
//
// A pass is computed in IEEE arithmetic, with shortcuts: some subnormal numbers are flushed to 0,
// and a quick division takes a reciprocal. Each result that is not finite is then *repaired*: it
// is computed again from `careful_graph`, with no shortcuts.
#pragma once

#include <myops/formula/graph.h>
#include <myops/formula/primitives.h>

namespace myops::formula {

// With `products_flush`, the processor flushes subnormal products too.
MYOPS_API Repairable repairable(const Graph& graph, bool products_flush);

// In it, a step with zero_absorbs gives 0 for 0 * inf, 0 * NaN and 0 / 0. That holds only where no
// NaN, and no factor that overflowed, has come into the absorbing steps from outside them.
MYOPS_API Graph careful_graph(const Graph& graph, Arguments arguments);

// The whole rule as one graph, for arithmetic that has no shortcuts and cannot branch.
MYOPS_API Graph repaired_graph(const Graph& graph, Arguments arguments);

}  // namespace myops::formula
