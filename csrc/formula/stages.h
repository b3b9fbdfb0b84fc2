// Cuts a graph at its reductions into pointwise stages.
//
// Stages pass numbered *values* to one another: the routine's arguments, then its lengths and
// indices, and then what stages compute.
#pragma once

#include <myops/formula/axes.h>
#include <myops/formula/lineage.h>

namespace myops::formula {

// A length or an index, which the shapes of a call give.
struct ShapeValue {
  Operation operation;
  Axes axes;
  Extent extent;
};

struct MYOPS_API Stage {
  struct Result {
    enum Kind : uint8_t { output, kept, sum, mean, amax } kind;
    int target;          // One of the routine's results for an output, and otherwise a value.
    Axes axes = 0;       // Of a reduction.
    Extent extent = {};  // Of the operand whose elements a sum counts.

    [[nodiscard]] bool is_reduced() const { return kind >= sum; }
  };

  // The source that a result is, with no step between them; or -1.
  [[nodiscard]] int source_equal_to(int result) const;
  // Whether each of its results is a reduction of a source.
  [[nodiscard]] bool only_passes_sources() const;
  [[nodiscard]] uint64_t results_of_kind(Result::Kind kind) const;
  // Equal for stages that one loop can compute.
  [[nodiscard]] std::string digest() const;

  Axes varies;  // Along the other staged axes, one element stands for all.
  Graph graph;
  Arguments arguments;       // No source is a parameter. Those that read a factor come last.
  std::vector<int> sources;  // The value of each argument.
  std::vector<Result> results;
  uint64_t by_row = 0;  // A bit for each source that varies along none of the staged axes.
};

struct MYOPS_API Stages {
  // `lowered` is the routine's graph. The arguments with a bit in `invariant` have one value for
  // each row, and their gradients are summed over it.
  Stages(const DerivedGraph& routine, const Graph& lowered, uint64_t invariant);

  Axes axes;
  bool has_one_kind_of_row = false;  // It reduces, and always over all of `axes`.
  bool needs_whole_range = false;    // See range.h.
  std::vector<ShapeValue> shape_values;
  std::vector<Axes> varies;  // For each value.
  std::vector<Stage> list;   // In order. Those with outputs write nothing that a later one reads.
};

// The same results, with what is constant along a row taken out of the sums that derivatives make.
// Those then need no earlier reduction, and so share its stage. The `summed` results become their
// sums over the staged axes. With `as_written`, terms that vary along a row stay whole.
Graph factored_graph(const Graph& graph, Arguments arguments, uint64_t invariant,
                     const std::vector<bool>& summed, bool as_written);

}  // namespace myops::formula
