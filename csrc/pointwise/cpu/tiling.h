// Cuts a Plan into tiles, and decides how each operand reaches the loop.
#pragma once

#include <c10/util/SmallVector.h>
#include <myops/pointwise/cpu/table.h>

#include <vector>

namespace myops::pointwise::cpu {

template <class T>
using PerOperand = c10::SmallVector<T, 12>;

enum class Access : uint8_t {
  direct,   // The loop works on the tensor itself.
  uniform,  // One value serves a whole tile, or the result is not wanted.
  summed,   // The loop adds up the whole tile's results.
  // The rest go through a buffer.
  staged,
  listed,  // By a list of offsets, since its rows are very short.
  paired,  // Together with the other operand of an interleaved pair.
};

inline bool is_buffered(Access access) { return access >= Access::staged; }

// Tiles are numbered with axis 0 fastest.
struct TileGrid {
  // The index, along each axis, of a tile's first element.
  void locate(int64_t tile, int64_t* index) const;

  int rank = 0;
  int64_t extent[kMaxRank];  // Of a full tile.
  int64_t counts[kMaxRank];  // Of tiles.
  int64_t count = 1;
};

// A tile is part of one row of axis 0. If rows are short, it is the whole of the first axes and
// part of the next.
struct Tiling : TileGrid {
  // `loop` is null for the evaluator.
  Tiling(const Plan& plan, int block, const Loop* loop);

  int whole_axes = 0;
  int64_t row_length = 1;  // Elements in those axes.
  int64_t buffer_length;   // Of a buffered operand, in elements.
  PerOperand<Access> access;
  PerOperand<Flow> flows;
  PerOperand<int64_t> ahead;  // As in Streams.
  // Of the first two sources and the first two results, if they are `paired`, or direct and
  // interleaved.
  int orders[2] = {};
  std::vector<std::vector<int64_t>> offsets;  // For each operand, if any is listed.

 private:
  [[nodiscard]] bool runs_with_stride(const Plan& plan, const Operand& operand,
                                      int64_t stride) const;
  void choose_access(const Plan& plan, const Loop* loop);
  void list_offsets(const Plan& plan);
};

}  // namespace myops::pointwise::cpu
