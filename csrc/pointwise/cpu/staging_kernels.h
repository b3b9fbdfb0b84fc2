// The functions of the Staging table, compiled once for each instruction set.
#pragma once

#include <myops/pointwise/cpu/interleave.h>
#include <myops/pointwise/cpu/reduce_kernels.h>
#include <myops/pointwise/cpu/staging.h>
#include <myops/runtime/capability.h>
#include <myops/runtime/convert_blocks.h>

namespace myops::inline MYOPS_ISA::staging {
namespace {

using loops::load_as_double;
using math::load_widened;
using math::Native;
using math::store_narrowed;
using pointwise::cpu::Listed;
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

// Moves each row as N lanes, of which the next row overwrites the spare ones. It stops where those
// would be read from beyond the tile, and returns how many rows it has moved.
template <int N, class Stored>
int64_t gather_short_rows(ComputeOf<Stored>* to, const Stored* from, Tile tile) {
  const int64_t rows = tile.rows - divide_up(N - tile.columns, tile.row_stride);
  int64_t row = 0;
  for (; row < rows; ++row, to += tile.columns, from += tile.row_stride) {
    __builtin_prefetch(from + tile.rows * tile.row_stride, 0, 2);
    load_widened<N>(from).store(to);
  }
  return row;
}

template <class Stored>
void gather(void* buffer, const void* tensor, Tile tile) {
  using V = Native<ComputeOf<Stored>>;
  constexpr int N = V::kLanes;
  const auto [columns, rows, stride, row_stride] = flattened(tile);
  auto* to = static_cast<ComputeOf<Stored>*>(buffer);
  const auto* from = static_cast<const Stored*>(tensor);
  int64_t row = 0;
  if (stride == 1 && columns < N && row_stride > 0) {
    constexpr int kFew = N < 4 ? N : 4;
    row =
        (columns <= kFew ? gather_short_rows<kFew, Stored>
                         : gather_short_rows<N, Stored>)(to, from, {columns, rows, 1, row_stride});
  }
  for (to += row * columns, from += row * row_stride; row < rows;
       ++row, to += columns, from += row_stride) {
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
  using V = math::Twin<Native<ComputeOf<Stored>>>;
  const auto [columns, rows, stride, row_stride] = flattened(tile);
  const auto* from = static_cast<const ComputeOf<Stored>*>(buffer);
  auto* to = static_cast<Stored*>(tensor);
  for (int64_t row = 0; row < rows; ++row, from += columns, to += row_stride) {
    if (stride == 1 && columns >= V::kLanes) {
      cover<V::kLanes>(to, columns, [=](int64_t i) { store_block(V::load(from + i), to + i); });
    } else {
      for (int64_t i = 0; i < columns; ++i) store_narrowed<1>(from[i], to + i * stride);
    }
  }
}

template <class Stored>
void gather_pair(void* even, void* odd, const void* tensor, Tile tile) {
  using T = ComputeOf<Stored>;
  using Pair = math::Twin<Native<T>>;
  const auto [columns, rows, stride, row_stride] = flattened(tile);
  for (int64_t row = 0; row < rows; ++row) {
    const Stored* from = static_cast<const Stored*>(tensor) + row * row_stride;
    T* const to[] = {static_cast<T*>(even) + row * columns, static_cast<T*>(odd) + row * columns};
    if (2 * columns < Pair::kLanes) {
      for (int64_t i = 0; i < 2 * columns; ++i) to[i % 2][i / 2] = load_widened<1>(from + i).lanes;
      continue;
    }
    cover<Pair::kLanes>(from, 2 * columns, [=](int64_t i) {
      const Pair pair = parted(math::load_block<Pair>(from + i));
      pair.low.store(to[0] + i / 2);
      pair.high.store(to[1] + i / 2);
    });
  }
}

template <class Stored>
void scatter_pair(const void* even, const void* odd, void* tensor, Tile tile) {
  using T = ComputeOf<Stored>;
  using V = Native<T>;
  using Pair = math::Twin<V>;
  const auto [columns, rows, stride, row_stride] = flattened(tile);
  for (int64_t row = 0; row < rows; ++row) {
    Stored* to = static_cast<Stored*>(tensor) + row * row_stride;
    const T* const from[] = {static_cast<const T*>(even) + row * columns,
                             static_cast<const T*>(odd) + row * columns};
    if (2 * columns < Pair::kLanes) {
      for (int64_t i = 0; i < 2 * columns; ++i) store_narrowed<1>(from[i % 2][i / 2], to + i);
      continue;
    }
    cover<Pair::kLanes>(to, 2 * columns, [=](int64_t i) {
      store_block(interleaved(V::load(from[0] + i / 2), V::load(from[1] + i / 2)), to + i);
    });
  }
}

template <class Stored>
void gather_listed(void* buffer, const void* tensor, Listed tile) {
  auto* to = static_cast<ComputeOf<Stored>*>(buffer);
  const auto* from = static_cast<const Stored*>(tensor);
  int64_t i = 0;
  for (; i + 4 <= tile.count; i += 4) {
    __builtin_prefetch(from + tile.offsets[i] + tile.to_next_tile, 0, 2);
    MYOPS_UNROLL
    for (int k = 0; k < 4; ++k) to[i + k] = load_widened<1>(from + tile.offsets[i + k]).lanes;
  }
  for (; i < tile.count; ++i) to[i] = load_widened<1>(from + tile.offsets[i]).lanes;
}

template <class Stored>
void scatter_listed(const void* buffer, void* tensor, Listed tile) {
  const auto* from = static_cast<const ComputeOf<Stored>*>(buffer);
#pragma GCC unroll 4
  for (int64_t i = 0; i < tile.count; ++i) {
    store_narrowed<1>(from[i], static_cast<Stored*>(tensor) + tile.offsets[i]);
  }
}

template <class T>
void accumulate_listed(const void* buffer, double* sums, Listed tile) {
  for (int64_t i = 0; i < tile.count; ++i)
    sums[tile.offsets[i]] += static_cast<const T*>(buffer)[i];
}

template <class T>
MYOPS_INLINE double sum_of(const T* values, int64_t count) {
  using V = math::Repeated<Native<T>, 4>;
  double sum = 0;
  int64_t i = 0;
  if (count >= V::kLanes) {
    V sums = 0;
    for (; i + V::kLanes <= count; i += V::kLanes) sums = sums + V::load(values + i);
    const auto folded = (sums.low.low + sums.low.high) + (sums.high.low + sums.high.high);
    for (int lane = 0; lane < Native<T>::kLanes; ++lane) sum += folded.lanes[lane];
  }
  using Short = math::Vec<T, 16 / sizeof(T)>;
  Short rest = 0;
  for (; i + Short::kLanes <= count; i += Short::kLanes) rest = rest + Short::load(values + i);
  T total = 0;
  for (int lane = 0; lane < Short::kLanes; ++lane) total += rest.lanes[lane];
  sum += total;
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

#define MYOPS_FOR_BOTH_WIDE_TYPES(function) staging::function<float>, staging::function<double>
#define MYOPS_FOR_ALL_TYPES(function) \
  MYOPS_FOR_BOTH_WIDE_TYPES(function), staging::function<Float16>, staging::function<BFloat16>
template <>
MYOPS_API constinit const myops::pointwise::cpu::Staging
    myops::IsaTable<myops::pointwise::cpu::Staging, void, myops::Isa::MYOPS_ISA>::table = {
        {MYOPS_FOR_ALL_TYPES(gather)},           {MYOPS_FOR_ALL_TYPES(scatter)},
        {MYOPS_FOR_BOTH_WIDE_TYPES(accumulate)}, {MYOPS_FOR_ALL_TYPES(gather_pair)},
        {MYOPS_FOR_ALL_TYPES(scatter_pair)},     {MYOPS_FOR_ALL_TYPES(gather_listed)},
        {MYOPS_FOR_ALL_TYPES(scatter_listed)},   {MYOPS_FOR_BOTH_WIDE_TYPES(accumulate_listed)},
        {MYOPS_FOR_ALL_TYPES(sum_of_rows)},      {MYOPS_FOR_ALL_TYPES(max_of_rows)},
};
#undef MYOPS_FOR_ALL_TYPES
#undef MYOPS_FOR_BOTH_WIDE_TYPES
