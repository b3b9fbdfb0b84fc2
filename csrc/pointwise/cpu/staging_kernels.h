// The functions of the Staging table, compiled once for each instruction set.
#pragma once

#include <myops/pointwise/cpu/staging.h>
#include <myops/runtime/capability.h>
#include <myops/runtime/convert.h>

namespace myops::inline MYOPS_ISA::staging {
namespace {

using math::load_widened;
using math::Native;
using math::store_narrowed;
using pointwise::cpu::Tile;

Tile flattened(Tile tile) {
  if (tile.row_stride != tile.columns * tile.column_stride) return tile;
  return {tile.columns * tile.rows, 1, tile.column_stride, 0};
}

// Covers a row of at least N elements with registers; the last overlaps the one before it. It also
// fetches what follows the row, which arrives while the formula's loop runs.
template <int N, class Stored>
MYOPS_INLINE void cover(const Stored* row, int64_t length, auto move) {
  constexpr int kStep = N * sizeof(Stored) < 64 ? 64 / sizeof(Stored) : N;
  int64_t i = 0;
  for (; i + kStep <= length; i += kStep) {
    __builtin_prefetch(row + i + length, 0, 2);
    MYOPS_UNROLL
    for (int part = 0; part < kStep; part += N) move(i + part);
  }
  for (; i < length; i += N) move(smaller(i, length - N));
}

template <class Stored>
MYOPS_INLINE void narrow_two_registers(const ComputeOf<Stored>* from, Stored* to) {
  using V = Native<ComputeOf<Stored>>;
  const V a = V::load(from);
  const V b = V::load(from + V::kLanes);
#ifdef __AVX2__
  // Parting the halves first lets sixteen numbers be rounded at once, in 16-bit lanes.
  if constexpr (std::is_same_v<Stored, BFloat16> && V::kLanes == 8) {
    if (!any(either_is_nan(a, b))) [[likely]] {
      const __m256i halves = _mm256_broadcastsi128_si256(
          _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
      const __m256i first = _mm256_shuffle_epi8(__m256i(a.lanes), halves);
      const __m256i second = _mm256_shuffle_epi8(__m256i(b.lanes), halves);
      const __m256i high = _mm256_unpackhi_epi64(first, second);
      const __m256i bias = (high & _mm256_set1_epi16(1)) | _mm256_set1_epi16(0x7ffe);
      const __m256i carry =
          _mm256_srli_epi16(_mm256_avg_epu16(_mm256_unpacklo_epi64(first, second), bias), 15);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                          _mm256_permute4x64_epi64(_mm256_add_epi16(high, carry), 0xd8));
      return;
    }
  }
#endif
  store_narrowed(a, to);
  store_narrowed(b, to + V::kLanes);
}

template <class Stored>
void gather(void* buffer, const void* tensor, Tile tile) {
  using V = Native<ComputeOf<Stored>>;
  constexpr int N = V::kLanes;
  const auto [columns, rows, stride, row_stride] = flattened(tile);
  auto* to = static_cast<ComputeOf<Stored>*>(buffer);
  const auto* from = static_cast<const Stored*>(tensor);
  for (int64_t row = 0; row < rows; ++row, to += columns, from += row_stride) {
    if (stride == 0) {
      const V value = load_widened<1>(from).lanes;
      for (int64_t i = 0; i < columns; i += N) value.store(to + i);
    } else if (stride == 1 && columns >= N) {
      cover<N>(from, columns, [=](int64_t i) { load_widened<N>(from + i).store(to + i); });
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < columns; ++i) to[i] = load_widened<1>(from + i * stride).lanes;
    }
  }
}

template <class Stored>
void scatter(const void* buffer, void* tensor, Tile tile) {
  using V = Native<ComputeOf<Stored>>;
  const auto [columns, rows, stride, row_stride] = flattened(tile);
  const auto* from = static_cast<const ComputeOf<Stored>*>(buffer);
  auto* to = static_cast<Stored*>(tensor);
  for (int64_t row = 0; row < rows; ++row, from += columns, to += row_stride) {
    if (stride == 1 && columns >= 2 * V::kLanes) {
      cover<2 * V::kLanes>(to, columns, [=](int64_t i) { narrow_two_registers(from + i, to + i); });
    } else {
      for (int64_t i = 0; i < columns; ++i) store_narrowed<1>(from[i], to + i * stride);
    }
  }
}

template <class T>
MYOPS_INLINE Native<double> load_as_double(const T* from) {
  const auto narrow = math::Vec<T, Native<double>::kLanes>::load(from);
#ifdef __AVX2__
  if constexpr (sizeof narrow == 16 && sizeof(T) == 4) {  // GCC 12 converts this in two halves.
    return decltype(narrow.template to<double>())::of(_mm256_cvtps_pd(narrow.lanes));
  }
#endif
  return narrow.template to<double>();
}

template <class T>
double sum_of(const T* values, int64_t count) {
  using V = math::Repeated<Native<T>, 4>;
  double sum = 0;
  int64_t i = 0;
  if (count >= V::kLanes) {
    V sums = 0;
    for (; i + V::kLanes <= count; i += V::kLanes) sums = sums + V::load(values + i);
    const auto folded = (sums.low.low + sums.low.high) + (sums.high.low + sums.high.high);
    for (int lane = 0; lane < Native<T>::kLanes; ++lane) sum += folded.lanes[lane];
  }
  for (; i < count; ++i) sum += values[i];
  return sum;
}

// Adds up whole columns, kRegisters at a time from `first` on. Returns where it stopped.
template <int kRegisters, class T>
MYOPS_INLINE int64_t add_columns(const T* from, double* sums, int64_t first, int64_t columns,
                                 int64_t rows) {
  using V = math::Repeated<Native<T>, kRegisters>;
  using Wide = Native<double>;
  for (; first + V::kLanes <= columns; first += V::kLanes) {
    V total = V::load(from + first);
    for (int64_t row = 1; row < rows; ++row) total = total + V::load(from + row * columns + first);
    T lanes[V::kLanes];
    total.store(lanes);
    MYOPS_UNROLL
    for (int i = 0; i < V::kLanes; i += Wide::kLanes) {
      (Wide::load(sums + first + i) + load_as_double(lanes + i)).store(sums + first + i);
    }
  }
  return first;
}

// Sums within one tile may be in T. Across tiles they are in double.
template <class T>
void accumulate(const void* buffer, double* sums, Tile tile) {
  const auto [columns, rows, stride, row_stride] = flattened(tile);
  const auto* from = static_cast<const T*>(buffer);
  if (stride == 0) {
    for (int64_t row = 0; row < rows; ++row) {
      sums[row * row_stride] += sum_of(from + row * columns, columns);
    }
    return;
  }
  int64_t done = 0;
  if (stride == 1 && (rows == 1 || row_stride == 0)) {
    done = add_columns<4>(from, sums, done, columns, rows);
    done = add_columns<1>(from, sums, done, columns, rows);
  }
  for (int64_t row = 0; done < columns && row < rows; ++row) {
    for (int64_t i = done; i < columns; ++i) {
      sums[row * row_stride + i * stride] += from[row * columns + i];
    }
  }
}

}  // namespace
}  // namespace myops::inline MYOPS_ISA::staging

template <>
constinit const myops::pointwise::cpu::Staging
    myops::IsaTable<myops::pointwise::cpu::Staging, void, myops::Isa::MYOPS_ISA>::table = {
        {staging::gather<float>, staging::gather<double>, staging::gather<Float16>,
         staging::gather<BFloat16>},
        {staging::scatter<float>, staging::scatter<double>, staging::scatter<Float16>,
         staging::scatter<BFloat16>},
        {staging::accumulate<float>, staging::accumulate<double>},
};
