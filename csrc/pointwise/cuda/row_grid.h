// What the host tells the body in row_body.h.
#pragma once

#include <myops/runtime/cuda/threads.h>

namespace myops::pointwise::cuda {

inline constexpr int kRankOfRows = 4;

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
