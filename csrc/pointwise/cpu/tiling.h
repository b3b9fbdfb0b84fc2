// Cuts a Plan into tiles, and decides how each operand reaches the loop.
#pragma once

#include <c10/util/SmallVector.h>
#include <myops/pointwise/cpu/table.h>

namespace myops::pointwise::cpu {

template <class T>
using PerOperand = c10::SmallVector<T, 12>;

enum class Access : uint8_t {
  direct,   // The loop works on the tensor itself.
  uniform,  // One value serves a whole tile, or the result is not wanted.
  staged,   // Through a buffer.
};

// A tile is part of one row of axis 0, or several whole rows if they are short. Tiles are numbered
// with axis 0 fastest.
struct Tiling {
  Tiling(const Plan& plan, int step);

  // The index, along each axis, of a tile's first element.
  void locate(int64_t tile, int64_t* index) const;

  int rank;
  int64_t extent[kMaxRank];  // Of a full tile.
  int64_t counts[kMaxRank];  // Of tiles.
  int64_t count = 1;
  int64_t buffer_length;  // Of a staged operand, in elements.
  PerOperand<Access> access;
};

}  // namespace myops::pointwise::cpu
