// Turns a graph into the interpreter's instructions.
#pragma once

#include <myops/formula/graph.h>
#include <myops/pointwise/evaluator/interpreter.h>

#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace myops::pointwise::cpu {

struct Schedule {
  std::vector<Instruction> setup;
  std::vector<Instruction> body;
  std::vector<std::pair<int, double>> constants;  // Each with its place.
  int sources = 0;
  int results = 0;
  int places = 0;
  bool repairs = false;  // Whether a repair could change a result.
};

// A lowered graph's schedules, each made on first use. Steps that read only uniform sources go into
// the setup, so there is one for each set of those.
class Schedules {
 public:
  Schedules(formula::Graph lowered, formula::Arguments arguments, bool is_derivative);

  // `uniform` has a character for each source, which is nonzero if one value serves a whole tile.
  const Schedule& for_uniform_sources(const std::string& uniform) const;

  // Of its careful graph.
  const Schedule& careful() const;

  const formula::Graph graph;
  const formula::Arguments arguments;

 private:
  bool repairs_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Schedule> made_;
  mutable std::optional<Schedule> careful_;
};

}  // namespace myops::pointwise::cpu
