// The one launch that finishes all of a pass's sums. Their order depends on the shapes alone.
#pragma once

#include <myops/pointwise/cuda/arguments.h>

namespace myops::pointwise::cuda {

template <class T>
struct SumBody {
  static constexpr int kBlocksWanted = 3;
  static constexpr int kPhases = 2;
  using Arguments = Sums;
  struct Shared {
    T sums[kThreadsPerBlock];
  };

  template <int kPhase>
  MYOPS_INLINE static void run(const Sums& sums, int64_t block, int thread, Shared& shared) {
    int index = 0;
    while (block >= sums.matrices[index].end_block) ++index;
    const Sums::Matrix& matrix = sums.matrices[index];
    if (index > 0) block -= sums.matrices[index - 1].end_block;

    // Neighbouring threads read neighbours.
    const int team = 1 << matrix.team_bits;
    const int row_bits = kBlockBits - matrix.team_bits;
    const int rows = 1 << row_bits;
    const bool along_rows = matrix.column_stride == 1;
    const int member = along_rows ? thread & (team - 1) : thread >> row_bits;
    const int64_t row =
        block * rows + (along_rows ? thread >> matrix.team_bits : thread & (rows - 1));
    if (row >= matrix.rows) return;

    T total = 0;
    if constexpr (kPhase == 0) {
      const T* term = static_cast<const T*>(matrix.terms) + row * matrix.row_stride +
                      member * matrix.column_stride;
      const auto count = static_cast<int>(matrix.columns - member + team - 1) >> matrix.team_bits;
      for (int i = 0; i < count; ++i, term += team * matrix.column_stride) total += *term;
      shared.sums[thread] = total;
    } else if (member == 0) {
      for (int i = 0; i < team; ++i) total += shared.sums[thread + i * (along_rows ? 1 : rows)];
      if (matrix.divisor != 1) total /= static_cast<T>(matrix.divisor);
      store_element(total, matrix.totals, matrix.type, row);
    }
  }
};

}  // namespace myops::pointwise::cuda
