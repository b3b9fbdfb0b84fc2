// Sums of gradients over broadcast axes. The tiles are cut into chunks by the shapes alone, each
// chunk has sums of its own, and these are added in order. So the bits do not depend on threads.
#pragma once

#include <myops/pointwise/cpu/tiling.h>
#include <myops/runtime/parallel.h>

#include <algorithm>
#include <numeric>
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
  PartialSums(const Plan& plan, const TileGrid& tiling);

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
  const TileGrid& tiling_;
  int64_t chunks_ = 0;
  std::vector<Window> windows_;
};

// Shares the tiles among torch's threads. Each makes a worker, which has `run(first, end,
// windows)`.
void share_tiles(const Plan& plan, const TileGrid& tiling, auto make_worker) {
  constexpr int64_t kElementsPerThread = 16384;
  const Operand* results = plan.operands + plan.sources;
  if (std::none_of(results, results + plan.results, [](const Operand& r) { return r.summed; })) {
    const int64_t tile_length =
        std::accumulate(tiling.extent, tiling.extent + tiling.rank, int64_t{1}, std::multiplies{});
    parallel_for(tiling.count, divide_up(kElementsPerThread, tile_length),
                 [&](int64_t first, int64_t end) { make_worker().run(first, end, nullptr); });
    return;
  }
  PartialSums sums(plan, tiling);
  parallel_for(sums.chunks(), 1, [&](int64_t first, int64_t end) {
    auto worker = make_worker();
    for (int64_t chunk = first; chunk < end; ++chunk) {
      worker.run(sums.first_tile(chunk), sums.first_tile(chunk + 1), sums.open(chunk));
    }
  });
  sums.finish();
}

}  // namespace myops::pointwise::cpu
