// What one pass over memory computes: a formula's graph, or a graph that is derived from it.
#pragma once

#include <myops/formula/lineage.h>
#include <myops/formula/lower.h>
#include <myops/pointwise/cpu/table.h>
#include <myops/pointwise/cuda/run.h>
#include <myops/pointwise/definition.h>
#include <myops/pointwise/evaluator/schedule.h>

#include <atomic>
#include <memory>

namespace myops::pointwise {

using formula::Derivation;

class Formula;
struct StagedRoutine;

// A routine for calls of certain types.
struct Specialization {
  [[nodiscard]] cpu::Method cpu_method() const;

  ElementType type;      // That of the loops' tensors.
  formula::Graph graph;  // Lowered.
  // A compiled routine that computes the same steps, and perhaps more results; or null.
  const CompiledRoutine* compiled = nullptr;
  std::vector<int> results;                         // Which of its results each of these is.
  std::unique_ptr<const cpu::Schedules> schedules;  // Of the compiled routine, if there is one.
  std::unique_ptr<const cuda::Kernels> kernels;     // The same.
};

// It lives as long as its formula.
class Routine : public formula::DerivedGraph {
 public:
  explicit Routine(const Formula& formula);

  // Each of these four is made once.
  [[nodiscard]] MYOPS_API const Routine& derive(const Derivation& derivation) const;
  // Follows a lineage from here. It refuses text that is malformed or does not fit.
  [[nodiscard]] MYOPS_API const Routine& derive(std::string_view lineage) const;
  [[nodiscard]] MYOPS_API const Specialization& specialized(formula::Types types) const;
  // For a routine with axes, in place of that. See staged.h.
  [[nodiscard]] MYOPS_API const StagedRoutine& staged(formula::Types types, uint64_t invariant,
                                                      bool may_use_loops) const;

  const Formula& formula;
  const std::vector<bool> reads = arguments_read();  // For each argument.
  const bool depends_on_types = formula::depends_on_types(graph);
  const bool has_custom_gradient = graph.has(formula::Operation::custom_gradient);
  mutable std::atomic_flag has_fallen_back;

 private:
  Routine(const Routine& parent, const Derivation& derivation);
  [[nodiscard]] std::vector<bool> arguments_read() const;
  [[nodiscard]] Specialization specialize(formula::Types types) const;

  mutable std::mutex deriving_, specializing_;
  mutable std::map<Derivation, std::unique_ptr<const Routine>> children_;
  mutable std::map<formula::Types, Specialization> specializations_;
  mutable std::map<std::tuple<formula::Types, uint64_t, bool>, std::shared_ptr<const StagedRoutine>>
      staged_;
};

}  // namespace myops::pointwise
