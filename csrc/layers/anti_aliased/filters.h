// What the anti-aliased kernels take, beside a Plan whose axes are time, channel and batch.
#pragma once

#include <myops/layers/anti_aliased/resampling.h>
#include <myops/pointwise/cuda/arguments.h>

namespace myops::layers::anti_aliased {

struct Filters {
  // Each is 12 numbers of the compute type, on the plan's device; or null for `usual`.
  const void* up;
  const void* down;
  float usual[kTaps];

  // The upsampling filter's taps are doubled, to make up for the zeros between samples.
  template <class T>
  [[nodiscard]] MYOPS_INLINE T tap(bool is_up, int k) const {
    const auto* given = static_cast<const T*>(is_up ? up : down);
    return (given != nullptr ? given[k] : usual[k]) * (is_up ? 2 : 1);
  }
};

// With the plan's operands, these are the CUDA body's arguments.
struct Rows {
  int64_t length;
  Divider tiles, channels;
  Filters filters;
};

// How many positions of each phase a CUDA block holds, and so how many outputs it gives.
MYOPS_INLINE constexpr int positions_per_block(int element_size) { return 4096 / element_size; }
MYOPS_INLINE constexpr int outputs_per_block(int element_size) {
  return positions_per_block(element_size) - kHalo;
}

}  // namespace myops::layers::anti_aliased
