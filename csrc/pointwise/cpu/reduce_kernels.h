// The Staging table's reductions of rows. Their order depends on the row's length alone.
#pragma once

#include <myops/formula/real.h>
#include <myops/pointwise/cpu/staging.h>
#include <myops/runtime/convert_blocks.h>

namespace myops::inline MYOPS_ISA::staging {
namespace {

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

// Four terms are added in pairs, which is exact if they are equal. The rest is in double.
template <class Stored>
void sum_of_rows(void* buffer, const void* tensor, pointwise::cpu::Tile tile, int64_t divisor) {
  using T = ComputeOf<Stored>;
  using V = math::Native<T>;
  using Block = math::Repeated<V, 4>;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const Stored* from = static_cast<const Stored*>(tensor) + row * tile.row_stride;
    math::Native<double> sums = 0;
    int64_t i = 0;
    for (; i + Block::kLanes <= tile.columns; i += Block::kLanes)
      sums = sums + as_doubles<T>(sum_of_registers(math::load_block<Block>(from + i)));
    for (; i + V::kLanes <= tile.columns; i += V::kLanes)
      sums = sums + as_doubles<T>(math::load_block<V>(from + i));
    double sum = fold_lanes(sums, [](auto a, auto b) MYOPS_INLINE_LAMBDA { return a + b; });
    for (; i < tile.columns; ++i) sum += math::load_widened<1>(from + i).lanes;
    static_cast<T*>(buffer)[row] = static_cast<T>(sum / static_cast<double>(divisor));
  }
}

template <class Stored>
void max_of_rows(void* buffer, const void* tensor, pointwise::cpu::Tile tile) {
  using T = ComputeOf<Stored>;
  using V = math::Native<T>;
  using Block = math::Repeated<V, 4>;
  const auto larger = []<class W>(W a, W b) MYOPS_INLINE_LAMBDA {
    return maximum(arithmetic::Real<W>(a), arithmetic::Real<W>(b)).lanes;
  };
  for (int64_t row = 0; row < tile.rows; ++row) {
    const Stored* from = static_cast<const Stored*>(tensor) + row * tile.row_stride;
    Block block = -math::kInfinity;
    int64_t i = 0;
    for (; i + Block::kLanes <= tile.columns; i += Block::kLanes)
      block = larger(block, math::load_block<Block>(from + i));
    const auto pair = larger(block.low, block.high);
    V lanes = larger(pair.low, pair.high);
    for (; i + V::kLanes <= tile.columns; i += V::kLanes)
      lanes = larger(lanes, math::load_block<V>(from + i));
    math::Vec<T, 1> largest = fold_lanes(lanes, larger);
    for (; i < tile.columns; ++i) largest = larger(largest, math::load_widened<1>(from + i));
    largest.store(static_cast<T*>(buffer) + row);
  }
}

}  // namespace
}  // namespace myops::inline MYOPS_ISA::staging
