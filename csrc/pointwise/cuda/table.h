// The CUDA kernels of one routine, and how their threads share a Plan.
#pragma once

#include <myops/pointwise/plan.h>

namespace myops::pointwise::cuda {

enum class BodyKind : uint8_t {
  general,
  // The rest are dense. Their tensors are rows of one type, and they count in 32 bits.
  by_rows,     // Each parameter has one value along a row.
  by_columns,  // Some parameter has a value for each column.
};

// A pack is the run of axis 0 that one thread loads at once. Parameters that vary by column take
// registers, so their packs are short.
MYOPS_INLINE constexpr int pack_of(BodyKind body, ElementType storage) {
  if (storage == ElementType::float64) return 2;
  return body == BodyKind::by_rows ? 16 / size_of(storage) : 4;
}

// Each thread has a place on each axis, which on axis 0 counts packs. On one axis there may be
// fewer places than positions, and a thread then walks along it in steps of their number.
//
// A summed result's memory is its partial sums, and its strides are for threads' places.
struct Grid {
  BodyKind body;
  int walked;
  int64_t places[kMaxRank];
  int64_t threads;
  uint32_t kept_columns;  // A bit for each summed result that is not summed along axis 0.
  bool by_warp;           // The others have a partial sum for each warp, and not for each thread.
};

// The last step of a pass that sums: each of a matrix's rows of partial sums is added up.
struct Sums {
  struct Matrix {
    const void* terms;  // Of the compute type.
    void* totals;
    ElementType type;  // Of the totals.
    int64_t rows, columns;
    int64_t row_stride, column_stride;
    int threads_per_row;  // A power of two.
    int64_t end_block;
  };

  int count;
  Matrix matrices[kMaxLoopOperands / 2];
};

// Each returns CUDA's message if the launch fails, or else null.
struct Launchers {
  const char* (*launch)(const Plan& plan, const Grid& grid, void* stream);
  const char* (*add_up)(const Sums& sums, ElementType storage, void* stream);
  Roles roles;
};

template <class Routine>
struct LaunchersOf {
  static const Launchers table;
};

}  // namespace myops::pointwise::cuda
