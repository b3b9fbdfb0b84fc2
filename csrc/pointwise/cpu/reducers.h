// The sum and the maximum of one row. Their order depends on the row's length alone.
#pragma once

#include <myops/formula/real.h>
#include <myops/runtime/convert_blocks.h>

namespace myops::inline MYOPS_ISA::loops {

template <class T>
MYOPS_INLINE math::Native<double> load_as_double(const T* from) {
  const auto narrow = math::Vec<T, math::Native<double>::kLanes>::load(from);
#ifdef __AVX2__
  if constexpr (sizeof narrow == 16 && sizeof(T) == 4) {  // GCC 12 converts this in two halves.
    return decltype(narrow.template to<double>())::of(_mm256_cvtps_pd(narrow.lanes));
  }
#endif
#ifdef __AVX512DQ__
  if constexpr (sizeof narrow == 32 && sizeof(T) == 4) {
    return math::Native<double>::of(_mm512_maskz_cvtps_pd(0xff, narrow.lanes));
  }
#endif
  return narrow.template to<double>();
}

// Adds up neighbouring lanes until there are as many as a register has doubles.
template <class T>
MYOPS_INLINE math::Native<double> as_doubles(math::Native<T> x) {
  if constexpr (sizeof(T) == sizeof(double)) {
    return x;
  } else {
    T lanes[x.kLanes];
    x.store(lanes);
    return load_as_double(lanes) + load_as_double(lanes + x.kLanes / 2);
  }
}

template <class T, int N>
MYOPS_INLINE T fold_lanes(math::Vec<T, N> x, auto combine) {
  if constexpr (N == 1) {
    return x.lanes;
  } else {
    using Half = math::Vec<T, N / 2>;
    T lanes[N];
    x.store(lanes);
    return fold_lanes(combine(Half::load(lanes), Half::load(lanes + N / 2)), combine);
  }
}

// A reducer is given a row's whole blocks, and then what is left of it.
template <class T>
using RowBlock = math::Repeated<math::Native<T>, 4>;

// Four terms are added in pairs, which is exact if they are equal. The rest is in double.
template <class T>
struct RowSum {
  MYOPS_INLINE void add(RowBlock<T> block) { sums = sums + as_doubles<T>(sum_of_registers(block)); }

  template <class Stored>
  MYOPS_INLINE T finish(const Stored* rest, int64_t count, int64_t divisor) {
    using V = math::Native<T>;
    int64_t i = 0;
    for (; i + V::kLanes <= count; i += V::kLanes)
      sums = sums + as_doubles<T>(math::load_block<V>(rest + i));
    double sum = fold_lanes(sums, [](auto a, auto b) MYOPS_INLINE_LAMBDA { return a + b; });
    for (; i < count; ++i) sum += math::load_widened<1>(rest + i).lanes;
    return static_cast<T>(sum / static_cast<double>(divisor));
  }

  math::Native<double> sums = 0;
};

template <class T>
struct RowMax {
  static constexpr auto larger = []<class W>(W a, W b) MYOPS_INLINE_LAMBDA {
    return maximum(arithmetic::Real<W>(a), arithmetic::Real<W>(b)).lanes;
  };

  MYOPS_INLINE void add(RowBlock<T> block) {
    const auto pair = larger(block.low, block.high);
    lanes = larger(lanes, larger(pair.low, pair.high));
  }

  template <class Stored>
  MYOPS_INLINE T finish(const Stored* rest, int64_t count) {
    using V = math::Native<T>;
    int64_t i = 0;
    for (; i + V::kLanes <= count; i += V::kLanes)
      lanes = larger(lanes, math::load_block<V>(rest + i));
    math::Vec<T, 1> largest = fold_lanes(lanes, larger);
    for (; i < count; ++i) largest = larger(largest, math::load_widened<1>(rest + i));
    return largest.lanes;
  }

  math::Native<T> lanes = -math::kInfinity;
};

}  // namespace myops::inline MYOPS_ISA::loops
