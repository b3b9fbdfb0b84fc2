// What the host tells the engine's CUDA bodies.
#pragma once

#include <myops/pointwise/plan.h>
#include <myops/runtime/cuda/threads.h>

namespace myops::pointwise::cuda {

enum class BodyKind : uint8_t {
  general,
  // The rest are dense. Their tensors are rows of one type, and they count in 32 bits.
  by_rows,     // Each parameter has one value along a row.
  by_columns,  // Some parameter has a value for each column.
};

// A pack is the run of axis 0 that one thread loads at once. Parameters that vary by column take
// registers, and so do many operands, so their packs are short.
MYOPS_INLINE constexpr int pack_of(BodyKind body, int element_size, int operands) {
  if (operands > kMaxLoopOperands) return 1;
  if (element_size == 8) return 2;
  return body == BodyKind::by_rows ? 16 / element_size : 4;
}

// Each thread has a place on each axis, which on axis 0 counts packs. On one axis there may be
// fewer places than positions, and a thread then walks along it in steps of their number.
//
// A summed result's memory is its partial sums, and its strides are for threads' places.
struct Grid {
  BodyKind body;
  int walked;
  int64_t sizes[kMaxRank];
  int64_t places[kMaxRank];
  int64_t threads;
  bool by_warp;  // A sum along axis 0 has a partial sum for each warp, and not for each thread.
};

inline constexpr int kDenseRank = 3;

struct alignas(8) DenseGrid {
  uint32_t threads;
  Divider columns, rows;
  uint32_t packs;
  int walked;
  uint32_t length, stride;  // Along the walked axis.
  bool by_warp;
  // Of the sources and the results, as `interleaving` gives them. The two operands of such a pair
  // are the first and the second pack of its memory.
  int orders[2];
};

struct DenseOperand {
  void* data;
  uint32_t strides[kDenseRank];  // In packs, except for parameters and their gradients.
  uint32_t step;
  float number;
  bool is_float, keeps_columns;
};

// The last step of a pass that sums: each of a matrix's rows of partial sums is added up.
struct Sums {
  static constexpr int kMostMatrices = 16;

  struct Matrix {
    const void* terms;  // Of the compute type.
    void* totals;
    ElementType type;  // Of the totals.
    int64_t rows, columns;
    int64_t row_stride, column_stride;
    int team_bits;  // The logarithm of how many threads share a row.
    int64_t end_block;
    double divisor;
  } matrices[kMostMatrices];
};

}  // namespace myops::pointwise::cuda
