// A routine is a formula's graph, or one that is derived from it. Its lineage says how, as in
// "b0,2:0/f1". Exported programs hold this text, which says what is computed and nothing of how.
#pragma once

#include <myops/formula/derivative.h>
#include <myops/formula/text.h>

#include <compare>

namespace myops::formula {

inline constexpr int kMaxOrder = 32;
inline constexpr int kMaxRoutineArguments = 4096;

// How a routine comes from its parent. derivative.h and taylor.h say what each computes.
struct Derivation {
  enum class Kind : char {
    backward = 'b',
    forward = 'f',
    partial = 'p',
    scale = 's',
    chain = 'c',
    taylor = 't'
  };

  Kind kind;
  std::vector<int> arguments =
      {};  // Those wanted, seeded or carried, or the one to differentiate in.
  std::vector<int> results = {};  // Those whose gradients are given, or what TaylorRows reads.

  auto operator<=>(const Derivation& other) const = default;
};

// One derivation's part of a lineage.
MYOPS_API std::string to_text(const Derivation& derivation);

// Removes the first derivation from a lineage. If it is malformed, it fits no routine.
MYOPS_API Derivation take_derivation(std::string_view& lineage);

struct MYOPS_API DerivedGraph {
  explicit DerivedGraph(const Description& formula);
  // Fails if the derivation does not fit. `op` is for the message.
  DerivedGraph(const DerivedGraph& parent, const Derivation& derivation, std::string_view op);

  [[nodiscard]] bool is_value() const { return lineage.empty(); }
  [[nodiscard]] int result_count() const { return static_cast<int>(graph.results().size()); }

  Graph graph;
  Arguments arguments;
  Axes axes = 0;  // Those that the graph looks along.
  int order = 0;
  std::string lineage;
  std::vector<int> gradients_in;  // Of a backward: each result's argument.
};

}  // namespace myops::formula
