// The repair on the CPU, for compiled loops and for the evaluator. See formula/repair.h.
#pragma once

#include <myops/pointwise/evaluator/evaluator.h>
#include <myops/runtime/parallel.h>

#include <cmath>
#include <optional>

namespace myops::pointwise::cpu {

template <class T>
class CarefulRepair : public Repair {
 public:
  explicit CarefulRepair(const Schedules& schedules) : Repair{repair}, schedules_(schedules) {}

 private:
  // Only results that are not finite change, so a value's bits do not depend on its neighbours.
  static void repair(Repair& base, void* memory, int lanes) {
    auto& self = static_cast<CarefulRepair&>(base);
    if (!self.careful_) self.careful_.emplace(self.schedules_.careful());
    Evaluator<T>& careful = *self.careful_;
    T* rows = static_cast<T*>(memory);
    const int sources = self.schedules_.arguments.count;
    const int block = interpreter_for<T>().block;  // No loop's is longer.
    for (int i = 0; i < sources; ++i, rows += lanes) {
      std::fill(std::copy_n(rows, lanes, careful.row(i)), careful.row(i) + block, T{1});
    }
    const SubnormalResults keep(/*flush=*/false);
    careful.run_on_rows(Mode::keep_subnormals);
    for (size_t r = 0; r < self.schedules_.graph.results().size(); ++r, rows += lanes) {
      const T* again = careful.row(sources + static_cast<int>(r));
      for (int i = 0; i < lanes; ++i) rows[i] = std::isfinite(rows[i]) ? rows[i] : again[i];
    }
  }

  const Schedules& schedules_;
  std::optional<Evaluator<T>> careful_;
};

}  // namespace myops::pointwise::cpu
