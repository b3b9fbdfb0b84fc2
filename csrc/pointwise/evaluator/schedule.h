// Turns a graph into the interpreter's instructions.
#pragma once

#include <myops/formula/derivative.h>
#include <myops/pointwise/evaluator/interpreter.h>

#include <map>
#include <mutex>

namespace myops::pointwise::cpu {

struct Schedule {
  std::vector<Instruction> setup;
  std::vector<Instruction> body;
  std::vector<std::pair<int, double>> constants;  // Each with its place.
  int place_of_type_index = -1;
  formula::Arguments sources;
  int results = 0;
  int places = 0;
  bool zero_absorbs = false;
  bool repairs = false;  // Whether more care could change a result that is not finite.
};

// A graph's schedules. Steps that read only uniform sources go into the setup, so there is one for
// each set of those.
class Schedules {
 public:
  Schedules(const formula::Graph& graph, formula::Arguments sources, bool zero_absorbs)
      : graph_(graph), sources_(sources), zero_absorbs_(zero_absorbs) {}

  // `uniform` has a character for each source, which is nonzero if one value serves a whole tile.
  const Schedule& for_uniform_sources(const std::string& uniform) const;

 private:
  const formula::Graph& graph_;
  formula::Arguments sources_;
  bool zero_absorbs_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Schedule> made_;
};

}  // namespace myops::pointwise::cpu
