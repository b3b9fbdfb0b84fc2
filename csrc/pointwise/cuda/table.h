// The CUDA kernels of one formula, and how their threads share a Plan.
#pragma once

#include <myops/pointwise/plan.h>

namespace myops::pointwise::cuda {

inline constexpr int kThreadsPerBlock = 256;

// A pack is a run of axis 0 that one thread loads at once. Axes 1 to kept_end tell threads apart.
// Every summed result is summed over the axes after those, so a thread may walk along them and add
// as it goes. A summed result's memory is its partial sums: a pack for each thread, or one
// number if it is summed along axis 0 too.
struct Grid {
  int kept_end;
  int64_t columns;  // Threads along axis 0. Each takes every columns-th pack.
  int64_t kept;     // Positions on the kept axes.
  int64_t walked;   // Positions on the others.
  int64_t splits;   // Threads along those. Each takes every splits-th position.

  [[nodiscard]] MYOPS_INLINE int64_t threads() const { return columns * kept * splits; }
  [[nodiscard]] MYOPS_INLINE int64_t blocks() const {
    return divide_up(threads(), kThreadsPerBlock);
  }
};

struct Launcher {
  // Returns CUDA's message if the launch fails, or else null.
  const char* (*launch)(const Plan& plan, const Grid& grid, void* stream);
  int pack;  // Elements in a pack.
};

struct Launchers {
  Launcher for_float;
  Launcher for_double;
  Launcher for_16_bits;
};

struct Table {
  static constexpr int kKinds = kLoopKindCount;
  Launchers formula[kKinds];
  Launchers slope[kKinds];
};

template <class Formula>
struct TableOf {
  static const Table table;
};

}  // namespace myops::pointwise::cuda
