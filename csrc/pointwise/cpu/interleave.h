// Parts alternating elements, and joins them again.
#pragma once

#include <myops/formula/vec.h>

#include <utility>

namespace myops::inline MYOPS_ISA::math {

// The lanes pick(0), pick(1) and so on of two registers.
template <class V>
MYOPS_INLINE V shuffled(Twin<V> pair, auto pick) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) MYOPS_INLINE_LAMBDA {
#ifdef __clang__
    return V::of(__builtin_shufflevector(pair.low.lanes, pair.high.lanes, pick(kLane)...));
#else
    return V::of(__builtin_shuffle(pair.low.lanes, pair.high.lanes,
                                   typename V::Mask::Register{pick(kLane)...}));
#endif
  }(std::make_integer_sequence<int, V::kLanes>{});
}

// Gives the even lanes, then the odd ones.
template <class V>
MYOPS_INLINE Twin<V> parted(Twin<V> both) {
  if constexpr (IsTwin<V>) {
    const V first = parted(both.low);
    const V second = parted(both.high);
    return {{first.low, second.low}, {first.high, second.high}};
  } else {
    return {shuffled(both, [](int lane) { return 2 * lane; }),
            shuffled(both, [](int lane) { return 2 * lane + 1; })};
  }
}

template <class V>
MYOPS_INLINE Twin<V> interleaved(V even, V odd) {
  if constexpr (IsTwin<V>) {
    return {interleaved(even.low, odd.low), interleaved(even.high, odd.high)};
  } else {
    constexpr int N = V::kLanes;
    return {shuffled<V>({even, odd}, [](int lane) { return lane / 2 + lane % 2 * N; }),
            shuffled<V>({even, odd}, [](int lane) { return (lane + N) / 2 + lane % 2 * N; })};
  }
}

}  // namespace myops::inline MYOPS_ISA::math
