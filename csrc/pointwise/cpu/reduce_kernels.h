// The Staging table's reductions of rows.
#pragma once

#include <myops/pointwise/cpu/reducers.h>
#include <myops/pointwise/cpu/staging.h>

namespace myops::inline MYOPS_ISA::staging {
namespace {

template <class Reducer, class Stored>
MYOPS_INLINE void reduce_rows(void* buffer, const void* tensor, pointwise::cpu::Tile tile,
                              auto... divisor) {
  using Block = loops::RowBlock<ComputeOf<Stored>>;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const Stored* from = static_cast<const Stored*>(tensor) + row * tile.row_stride;
    Reducer reducer;
    int64_t i = 0;
    for (; i + Block::kLanes <= tile.columns; i += Block::kLanes)
      reducer.add(math::load_block<Block>(from + i));
    static_cast<ComputeOf<Stored>*>(buffer)[row] =
        reducer.finish(from + i, tile.columns - i, divisor...);
  }
}

template <class Stored>
void sum_of_rows(void* buffer, const void* tensor, pointwise::cpu::Tile tile, int64_t divisor) {
  reduce_rows<loops::RowSum<ComputeOf<Stored>>, Stored>(buffer, tensor, tile, divisor);
}

template <class Stored>
void max_of_rows(void* buffer, const void* tensor, pointwise::cpu::Tile tile) {
  reduce_rows<loops::RowMax<ComputeOf<Stored>>, Stored>(buffer, tensor, tile);
}

}  // namespace
}  // namespace myops::inline MYOPS_ISA::staging
