// Which compiled loops can compute a routine. Those loops give a factor times one partial
// derivative, so each result is tracked as a sum of such terms.
#pragma once

#include <myops/formula/derivative.h>
#include <myops/pointwise/plan.h>

#include <optional>
#include <vector>

namespace myops::pointwise {

struct Derivation;

struct Term {
  std::vector<int> path;     // The formula's arguments that it is differentiated in, in turn.
  std::vector<int> factors;  // The routine's arguments that multiply it.
};

using Terms = std::vector<std::vector<Term>>;  // For each result.

// Empty if the parent's are, or if there would be too many to be worth a launch each.
Terms derive_terms(const Terms& parent, formula::Arguments arguments, const Derivation& derivation);

struct LoopMatch {
  LoopKind kind;
  std::vector<int> results;  // Which of the loop's results each of the routine's is.
};

// The one kind of loop that would compute all the terms, if there is one.
std::optional<LoopMatch> match_loop(const Terms& terms, formula::Arguments arguments, int inputs);

}  // namespace myops::pointwise
