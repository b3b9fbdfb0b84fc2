// Matrix products of blocks that lie in the cache, for one instruction set.
#pragma once

#include <cstdint>

namespace myops::layers::stack {

// The products work in whole registers. So they read and write up to this many elements past the
// end of a matrix, and a packed or summed matrix has room for a multiple of this many columns.
inline constexpr int64_t kSlack = 16;

// Every height of a tile divides it.
inline constexpr int64_t kTileRows = 12;

template <class T>
struct Matrix {
  const T* data;
  int64_t rows, columns;
  int64_t row_stride, column_stride;
};

// That many matrices of one shape, that far apart.
template <class T>
struct Planes {
  Matrix<T> first;
  int64_t count, stride;
};

template <class T>
struct Products {
  void (*pack)(Matrix<T> right, T* packed);
  // left times a packed matrix, in rows of `columns` with no gap between them.
  void (*multiply)(Matrix<T> left, const T* packed, int64_t columns, T* result);
  // Adds each plane of left times that of right, whose rows are contiguous.
  void (*accumulate)(Planes<T> left, Planes<T> right, T* total, int64_t total_stride);
};

struct ProductsOfEachType {
  Products<float> for_float;
  Products<double> for_double;
};

}  // namespace myops::layers::stack
