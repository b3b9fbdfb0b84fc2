// Sums of gradients over broadcast axes. The tiles are cut into chunks by the shapes alone, each
// chunk has sums of its own, and these are added in order. So the bits do not depend on threads.
#pragma once

#include <myops/pointwise/cpu/tiling.h>

#include <vector>

namespace myops::pointwise::cpu {

// One chunk's sums for the stretch of a result that it reaches.
struct Window {
  int64_t begin = 0;
  int64_t end = 0;
  std::vector<double> sums;
};

class PartialSums {
 public:
  PartialSums(const Plan& plan, const Tiling& tiling);

  [[nodiscard]] int64_t chunks() const { return chunks_; }
  [[nodiscard]] int64_t first_tile(int64_t chunk) const { return tiling_.count * chunk / chunks_; }

  // A chunk's windows, one for each result, filled with zeros.
  Window* open(int64_t chunk);

  // Adds up the chunks into the plan's summed results.
  void finish() const;

 private:
  [[nodiscard]] Window reach(const Operand& result, int64_t first, int64_t last) const;
  int64_t divide_into(int64_t chunks);

  const Plan& plan_;
  const Tiling& tiling_;
  int64_t chunks_ = 0;
  std::vector<Window> windows_;
};

}  // namespace myops::pointwise::cpu
