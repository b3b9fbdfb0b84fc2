// Moves tiles between tensors and contiguous buffers of the compute type. It is shared by all
// formulas, so that they are compiled for float and double alone, and for no strides.
#pragma once

#include <myops/runtime/element.h>

namespace myops::pointwise::cpu {

// Where a tile's elements lie in a tensor. In a buffer its rows follow one another.
struct Tile {
  int64_t columns;
  int64_t rows;
  int64_t column_stride;
  int64_t row_stride;
};

// Indexed by the tensor's ElementType.
struct Staging {
  // May write up to one register past the tile.
  void (*gather[kElementTypeCount])(void* buffer, const void* tensor, Tile tile);
  void (*scatter[kElementTypeCount])(const void* buffer, void* tensor, Tile tile);
  void (*accumulate[2])(const void* buffer, double* sums, Tile tile);
};

}  // namespace myops::pointwise::cpu
