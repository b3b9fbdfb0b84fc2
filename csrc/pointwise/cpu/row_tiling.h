// How a plan of rows is cut into tiles.
#pragma once

#include <myops/pointwise/cpu/rows.h>
#include <myops/pointwise/cpu/tiling.h>

#include <numeric>

namespace myops::pointwise::cpu {

// A tile is some whole rows along axis 1. A *piece* is those that a loop takes in one call.
struct RowTiling : TileGrid {
  static constexpr int64_t kShortRow = 512;
  static constexpr int64_t kShortForRowLoops = 64;
  static constexpr int64_t kPieceOfShortRows = 1024;
  static constexpr int64_t kElements = 16384;

  RowTiling(const Plan& plan, std::span<const RowStage> stages, int evaluator_block)
      : length(plan.sizes[0]) {
    for (const auto& [stage, is_wanted, method] : stages) {
      if (stage.only_passes_sources()) continue;
      has_row_loops = has_row_loops && (stage.varies == 0 || (method.loop && method.loop->rows));
      takes_16_bits = takes_16_bits && method.loop != nullptr && method.loop->uniform != nullptr;
      block = std::max(block, method.loop != nullptr ? method.loop->block : evaluator_block);
    }
    has_row_loops = has_row_loops && length >= kShortForRowLoops;
    if (length < kShortRow && !has_row_loops) {
      const int64_t period = block / std::gcd(length, int64_t{block});
      piece = kPieceOfShortRows / length;
      if (period * length <= 2 * kPieceOfShortRows) piece = divide_up(piece, period) * period;
    }
    rank = plan.rank;
    std::fill_n(extent, rank, 1);
    extent[0] = length;
    extent[1] = std::min(plan.sizes[1], std::max<int64_t>(kElements / (piece * length), 1) * piece);
    piece = std::min(piece, extent[1]);
    for (int axis = 0; axis < rank; ++axis)
      count *= counts[axis] = divide_up(plan.sizes[axis], extent[axis]);
  }

  int64_t length;     // Of a row.
  int64_t piece = 1;  // In rows.
  int block = 1;      // The longest of any stage's.
  bool takes_16_bits = true;
  bool has_row_loops = true;  // Those take a whole tile, and a piece is one row.
};

}  // namespace myops::pointwise::cpu
