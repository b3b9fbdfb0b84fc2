// What the host tells the body in row_body.h.
#pragma once

#include <myops/runtime/cuda/threads.h>

namespace myops::pointwise::cuda {

inline constexpr int kRankOfRows = 4;

// What a kernel is compiled for.
struct RowVariant {
  static constexpr int kBitsOfType = 3;
  static constexpr int kMostDense = 64 / kBitsOfType;

  int packs;        // Of each thread.
  uint64_t totals;  // A bit for each result that is summed along axis 1.
  // For each operand that lies in whole aligned packs, 1 more than its ElementType.
  uint64_t dense;
  bool is_full;  // A team's packs cover the row exactly.
};

struct RowGrid {
  double reciprocal;  // Of the length.
  int length;         // Of a row.
  int team, team_bits;
  uint32_t teams;
  Divider places, planes;  // How many teams lie along axis 1, and along axis 2.
  uint32_t rows, stride;   // Along axis 1.
  int steps;
};

}  // namespace myops::pointwise::cuda
