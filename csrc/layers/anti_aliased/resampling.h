// The arithmetic of the 12-tap filters, for the CPU and for CUDA.
//
// The upsampled signal u is held as two phases: odd[s] = u[2s - 1] and even[s] = u[2s]. Both read
// x[s - 3] to x[s + 2], and y[t] reads both phases from t - 2 to t + 3. So a tile of y needs five
// more of each phase, and ten more of x. The backward has the same two steps, with the filters
// exchanged.
#pragma once

#include <myops/formula/vec.h>

namespace myops::layers::anti_aliased {

inline constexpr int kTaps = 12;
inline constexpr int kHalo = 5;
inline constexpr int kPhasesBefore = 2;  // A tile's phases begin this far before it.

template <class V>
struct Phases {
  V odd, even;
};

// `window` is at x[s - 3].
template <class V, class T>
MYOPS_INLINE Phases<V> upsample(const T* window, const V* taps) {
  Phases<V> sums{V::load(window) * taps[10], V::load(window) * taps[11]};
  MYOPS_UNROLL
  for (int k = 1; k <= kHalo; ++k) {
    const V x = V::load(window + k);
    sums = {mul_add(x, taps[10 - 2 * k], sums.odd), mul_add(x, taps[11 - 2 * k], sums.even)};
  }
  return sums;
}

// `phases` are at t - 2.
template <class V, class T>
MYOPS_INLINE V downsample(Phases<T*> phases, const V* taps) {
  Phases<V> sums{V::load(phases.odd) * taps[0], V::load(phases.even) * taps[1]};
  MYOPS_UNROLL
  for (int k = 1; k <= kHalo; ++k) {
    sums = {mul_add(V::load(phases.odd + k), taps[2 * k], sums.odd),
            mul_add(V::load(phases.even + k), taps[2 * k + 1], sums.even)};
  }
  return sums.odd + sums.even;
}

// The ends of u are replicated, so they get the gradients of all that lies beyond them too.
// `gradient` is at that end of y's gradient, which has zeros beyond both of its ends.
template <bool kLast, class T>
MYOPS_INLINE T gradient_of_end(const T* gradient, const T* down) {
  T total = 0;
  for (int t = 0; t < 3; ++t) {
    T weight = 0;
    for (int k = 0; k <= kHalo - 2 * t; ++k) weight += down[kLast ? kTaps - 1 - k : k];
    total += weight * gradient[kLast ? -t : t];
  }
  return total;
}

// What an end of x gets for being replicated. `phases` are u's gradient at that end's position, and
// are zero beyond both ends of u.
template <bool kLast, class T>
MYOPS_INLINE T gradient_from_beyond(Phases<T*> phases, const T* up) {
  T total = 0;
  for (int n = 0; n < kHalo; ++n) {  // The distance from that end of u.
    T weight = 0;
    for (int k = n + 7; k < kTaps; k += 2) weight += up[kLast ? kTaps - 1 - k : k];
    const T* phase = (n % 2 == 0) == kLast ? phases.odd : phases.even;
    total += weight * phase[kLast ? 1 - (n + 1) / 2 : (n + 1) / 2];
  }
  return total;
}

}  // namespace myops::layers::anti_aliased
