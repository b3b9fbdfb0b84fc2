// What one pass over memory computes: a formula's graph, or a graph that is derived from it.
#pragma once

#include <c10/util/SmallVector.h>
#include <myops/pointwise/evaluator/schedule.h>

#include <memory>
#include <optional>

namespace myops::pointwise {

class Formula;

inline constexpr int kMaxOrder = 32;
inline constexpr int kMaxRoutineArguments = 4096;

using Positions = c10::SmallVector<int, 6>;

// How a routine comes from its parent. formula/derivative.h says what each kind computes.
struct Derivation {
  enum class Kind : char {
    backward = 'b',
    forward = 'f',
    partial = 'p',
    scale = 's',
    laplacian = 'l'
  };

  Kind kind;
  Positions arguments = {};  // Those wanted, those seeded, or the one to differentiate in.
  // Those whose gradients are given. For a Laplacian, how many directions and weights there are.
  Positions results = {};

  bool operator<(const Derivation& other) const {
    return std::tie(kind, arguments, results) <
           std::tie(other.kind, other.arguments, other.results);
  }
};

// The compiled loop that computes a routine.
struct LoopMatch {
  LoopKind kind;
  Positions results;  // Which of the loop's results each of the routine's is.
};

class Routine {
 public:
  explicit Routine(const Formula& formula);

  // Each is made once.
  [[nodiscard]] MYOPS_API const Routine& derive(const Derivation& derivation) const;

  // Follows a `lineage` from here. It refuses text that is malformed or does not fit.
  [[nodiscard]] MYOPS_API const Routine& derive(std::string_view lineage) const;

  [[nodiscard]] bool is_value() const { return lineage.empty(); }
  [[nodiscard]] int result_count() const { return static_cast<int>(graph.results().size()); }

  const Formula& formula;
  const formula::Graph graph;
  const formula::Arguments arguments;
  const int order = 0;
  // Its derivations from the formula's value, as in "b0,2:0/f1". Exported programs hold this text,
  // which says what is computed and nothing of how.
  const std::string lineage;
  const cpu::Schedules schedules;
  std::vector<bool> reads;  // For each argument.
  std::optional<LoopMatch> loop;

 private:
  Routine(const Routine& parent, const Derivation& derivation);
  void analyse();

  mutable std::mutex mutex_;
  mutable std::map<Derivation, std::unique_ptr<const Routine>> children_;
};

}  // namespace myops::pointwise
