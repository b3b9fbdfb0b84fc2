// Moves tiles between tensors and contiguous buffers of the compute type. It is shared by all
// formulas, so that they are compiled for float and double alone, and for no strides.
#pragma once

#include <myops/formula/element.h>

namespace myops::pointwise::cpu {

// Where a tile's elements lie in a tensor. In a buffer its rows follow one another.
struct Tile {
  int64_t columns;
  int64_t rows;
  int64_t column_stride;
  int64_t row_stride;
};

struct Listed {
  const int64_t* offsets;
  int64_t count;
  int64_t to_next_tile;
};

// Indexed by the tensor's ElementType.
struct Staging {
  // May write up to one register past the tile.
  void (*gather[kElementTypeCount])(void* buffer, const void* tensor, Tile tile);
  void (*scatter[kElementTypeCount])(const void* buffer, void* tensor, Tile tile);
  void (*accumulate[2])(const void* buffer, double* sums, Tile tile);

  // The same for two operands whose elements alternate. `tensor` is the earlier one.
  void (*gather_pair[kElementTypeCount])(void* even, void* odd, const void* tensor, Tile tile);
  void (*scatter_pair[kElementTypeCount])(const void* even, const void* odd, void* tensor,
                                          Tile tile);

  // The same for elements at listed offsets.
  void (*gather_listed[kElementTypeCount])(void* buffer, const void* tensor, Listed tile);
  void (*scatter_listed[kElementTypeCount])(const void* buffer, void* tensor, Listed tile);
  void (*accumulate_listed[2])(const void* buffer, double* sums, Listed tile);

  // A number for each row of a tile, whose columns are contiguous.
  void (*sum_of_rows[kElementTypeCount])(void* buffer, const void* tensor, Tile tile,
                                         int64_t divisor);
  void (*max_of_rows[kElementTypeCount])(void* buffer, const void* tensor, Tile tile);
};

}  // namespace myops::pointwise::cpu
