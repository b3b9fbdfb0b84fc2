// The table of products, compiled once for each instruction set.
#pragma once

#include <myops/formula/vec.h>
#include <myops/layers/stack/products.h>
#include <myops/runtime/capability.h>

namespace myops::inline MYOPS_ISA::products {
namespace {

using layers::stack::Matrix;
using layers::stack::Planes;
using math::Native;

#ifdef __AVX512F__
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif
constexpr int kWidest = kRegisters / 8;  // In registers.

// Calls `visit(first column, width in registers)` from the last panel to the first. Only the last
// spills into the next row, which a later panel then writes.
template <class T>
MYOPS_INLINE void for_each_panel(int64_t columns, auto visit) {
  constexpr int kLanes = Native<T>::kLanes;
  for (int64_t left = (columns + kLanes - 1) / kLanes; left > 0;) {
    // A panel of one register is too narrow to hide the latency of its sums.
    const int64_t width = left == 3 || left < kWidest ? left : kWidest;
    left -= width;
    visit(left * kLanes, static_cast<int>(width));
  }
}

// One panel's part of a product.
template <class T>
struct Panel {
  Planes<T> left;
  const T* right;
  int64_t right_row_stride, right_plane_stride;
  T* result;
  int64_t result_stride;
};

template <class T, bool kAdds, int kHeight, int kWidth>
void tile(const Panel<T>& panel, int64_t first_row) {
  using V = Native<T>;
  const Matrix<T> left = panel.left.first;
  const int64_t right_stride = panel.right_row_stride;
  V sums[kHeight][kWidth];
  MYOPS_UNROLL
  for (int i = 0; i < kHeight * kWidth; ++i) sums[i / kWidth][i % kWidth] = 0;
  for (int64_t plane = 0; plane < panel.left.count; ++plane) {
    const T* a = left.data + plane * panel.left.stride + first_row * left.row_stride;
    const T* b = panel.right + plane * panel.right_plane_stride;
#pragma GCC unroll 2
    for (int64_t k = left.columns; k > 0; --k, a += left.column_stride, b += right_stride) {
      V across[kWidth];
      MYOPS_UNROLL
      for (int j = 0; j < kWidth; ++j) across[j] = V::load(b + j * V::kLanes);
      MYOPS_UNROLL
      for (int i = 0; i < kHeight; ++i) {
        const V factor = a[i * left.row_stride];
        MYOPS_UNROLL
        for (int j = 0; j < kWidth; ++j) sums[i][j] = mul_add(factor, across[j], sums[i][j]);
      }
    }
  }
  const int64_t stride = panel.result_stride;
  T* const result = panel.result + first_row * stride;
  MYOPS_UNROLL
  for (int i = 0; i < kHeight; ++i) {
    MYOPS_UNROLL
    for (int j = 0; j < kWidth; ++j) {
      T* const to = result + i * stride + j * V::kLanes;
      (kAdds ? V::load(to) + sums[i][j] : sums[i][j]).store(to);
    }
  }
}

template <class T, bool kAdds, int kWidth>
void tiles(const Panel<T>& panel, int width) {
  if constexpr (kWidth > 1) {
    if (width < kWidth) return tiles<T, kAdds, kWidth - 1>(panel, width);
  }
  const int64_t rows = panel.left.first.rows;
  int64_t row = 0;
  if constexpr (7 * kWidth < kRegisters) {
    // Two tiles of four are quicker than one of six and one of two.
    for (; rows - row >= 6 && rows - row != 8; row += 6) tile<T, kAdds, 6, kWidth>(panel, row);
  }
  for (; rows - row >= 4; row += 4) tile<T, kAdds, 4, kWidth>(panel, row);
  for (; rows - row >= 2; row += 2) tile<T, kAdds, 2, kWidth>(panel, row);
  if (row < rows) tile<T, kAdds, 1, kWidth>(panel, row);
}

constexpr int kWidestPanel = kWidest > 3 ? kWidest : 3;

template <class T>
void pack(Matrix<T> right, T* packed) {
  for_each_panel<T>(right.columns, [&](int64_t first, int width) {
    T* to = packed + first * right.rows;
    for (int64_t k = 0; k < right.rows; ++k) {
      const T* from = right.data + k * right.row_stride;
      for (int64_t j = first; j < first + width * Native<T>::kLanes; ++j)
        *to++ = j < right.columns ? from[j * right.column_stride] : T{0};
    }
  });
}

template <class T>
void multiply(Matrix<T> left, const T* packed, int64_t columns, T* result) {
  for_each_panel<T>(columns, [&](int64_t first, int width) {
    tiles<T, false, kWidestPanel>({{left, 1, 0},
                                   packed + first * left.columns,
                                   width * Native<T>::kLanes,
                                   0,
                                   result + first,
                                   columns},
                                  width);
  });
}

template <class T>
void accumulate(Planes<T> left, Planes<T> right, T* total, int64_t total_stride) {
  for_each_panel<T>(right.first.columns, [&](int64_t first, int width) {
    tiles<T, true, kWidestPanel>({left, right.first.data + first, right.first.row_stride,
                                  right.stride, total + first, total_stride},
                                 width);
  });
}

}  // namespace
}  // namespace myops::inline MYOPS_ISA::products

template <>
MYOPS_API constinit const myops::layers::stack::ProductsOfEachType myops::IsaTable<
    myops::layers::stack::ProductsOfEachType, void, myops::Isa::MYOPS_ISA>::table = {
    {products::pack<float>, products::multiply<float>, products::accumulate<float>},
    {products::pack<double>, products::multiply<double>, products::accumulate<double>},
};
