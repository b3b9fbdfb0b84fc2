// The functions of the CPU table, compiled once for each instruction set.
#pragma once

#include <myops/detection/roi_align/cpu_table.h>
#include <myops/runtime/capability.h>
#include <myops/runtime/convert.h>

namespace myops::inline MYOPS_ISA::roi_kernels {

using detection::cpu::Tap;
using detection::cpu::Transfer;
using detection::cpu::Work;
using math::load_widened;
using math::store_narrowed;

template <int N, class Stored>
MYOPS_INLINE auto load_strided(const Stored* from, int64_t stride) {
  if (N == 1 || stride == 1) return load_widened<N>(from);
  Stored lanes[N];
  MYOPS_UNROLL
  for (int i = 0; i < N; ++i) lanes[i] = from[i * stride];
  return load_widened<N>(lanes);
}

template <int N, class Stored>
MYOPS_INLINE void store_strided(math::Vec<ComputeOf<Stored>, N> value, Stored* to, int64_t stride) {
  if (N == 1 || stride == 1) return store_narrowed(value, to);
  Stored lanes[N];
  store_narrowed(value, lanes);
  MYOPS_UNROLL
  for (int i = 0; i < N; ++i) to[i * stride] = lanes[i];
}

// Pools or spreads one bin, kCount registers of N channels at a time from `channel` on. Returns
// where it stopped. N is 1 unless the map's channels are contiguous.
template <bool kForward, class Stored, int N, int kCount>
MYOPS_INLINE int64_t run_bin(const Work& work, int64_t row_bin, int64_t column_bin,
                             int64_t channel) {
  using T = ComputeOf<Stored>;
  using V = math::Vec<T, N>;
  const int64_t map_step = N == 1 ? work.map_channel_stride : N;
  const int64_t pooled_stride = work.pooled_channel_stride;
  const Tap* const first_row = work.rows.taps + work.rows.starts[row_bin];
  const Tap* const last_row = work.rows.taps + work.rows.starts[row_bin + 1];
  const Tap* const first_column = work.columns.taps + work.columns.starts[column_bin];
  const Tap* const last_column = work.columns.taps + work.columns.starts[column_bin + 1];

  for (; channel + N * kCount <= work.channels; channel += N * kCount) {
    auto* const map = static_cast<std::conditional_t<kForward, Stored, T>*>(work.map) +
                      channel * work.map_channel_stride;
    auto* const pooled = static_cast<Stored*>(work.pooled) + channel * pooled_stride +
                         row_bin * work.rows.bin_stride + column_bin * work.columns.bin_stride;
    V values[kCount];
    MYOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      values[i] = kForward ? V(0) : load_strided<N>(pooled + i * N * pooled_stride, pooled_stride);
    }
    for (const Tap* row = first_row; row != last_row; ++row) {
      for (const Tap* column = first_column; column != last_column; ++column) {
        const V weight = row->weight * column->weight;
        auto* const pixel = map + row->offset + column->offset;
        MYOPS_UNROLL
        for (int i = 0; i < kCount; ++i) {
          const V held = load_widened<N>(pixel + i * map_step);
          if constexpr (kForward) {
            values[i] = mul_add(held, weight, values[i]);
          } else {
            mul_add(values[i], weight, held).store(pixel + i * map_step);
          }
        }
      }
    }
    MYOPS_UNROLL
    for (int i = 0; i < (kForward ? kCount : 0); ++i) {
      store_strided(values[i], pooled + i * N * pooled_stride, pooled_stride);
    }
  }
  return channel;
}

// With a plane for each channel, a bin touches the box's pooled values in an order that the
// processor cannot guess.
template <class Stored>
MYOPS_INLINE void fetch_pooled_planes(const Work& work) {
  constexpr int64_t kMostBytes = 32 * 1024;
  const int64_t bins = work.rows.bins * work.columns.bins;
  if (work.pooled_channel_stride != bins) return;
  const int64_t bytes = smaller(work.channels * bins * int64_t{sizeof(Stored)}, kMostBytes);
  for (int64_t i = 0; i < bytes; i += 64)
    __builtin_prefetch(static_cast<char*>(work.pooled) + i, 1);
}

// A bin takes all its channels before the next starts, so each pixel is read as one stream, which
// the processor fetches ahead.
template <bool kForward, class Stored>
void run_box(const Work& given) {
  constexpr int kLanes = math::Native<ComputeOf<Stored>>::kLanes;
  const Work work = given;  // A copy, which no store can alias.
  fetch_pooled_planes<Stored>(work);

  for (int64_t row = 0; row < work.rows.bins; ++row) {
    for (int64_t column = 0; column < work.columns.bins; ++column) {
      int64_t channel = 0;
      if (work.map_channel_stride == 1) {
        channel = run_bin<kForward, Stored, kLanes, 8>(work, row, column, channel);
        channel = run_bin<kForward, Stored, kLanes, 4>(work, row, column, channel);
        channel = run_bin<kForward, Stored, kLanes, 1>(work, row, column, channel);
      }
      if (channel == work.channels) continue;
      channel = run_bin<kForward, Stored, 1, 8>(work, row, column, channel);
      channel = run_bin<kForward, Stored, 1, 3>(work, row, column, channel);
      run_bin<kForward, Stored, 1, 1>(work, row, column, channel);
    }
  }
}

// Both walk a few channels at a time, to keep few cache lines open.
inline constexpr int64_t kPlanesAtOnce = 8;

template <class Stored>
void interleave(const Transfer& transfer) {
  const auto [planes, buffer, channels, length, channel_stride, stride] = transfer;
  for (int64_t first = 0; first < channels;) {
    const auto* from = static_cast<const Stored*>(planes) + first * channel_stride;
    auto* to = static_cast<Stored*>(buffer) + first;
    const bool several = first + kPlanesAtOnce <= channels;
    for (int64_t i = 0; i < length; ++i, from += stride, to += channels) {
      MYOPS_UNROLL
      for (int64_t c = 0; c < kPlanesAtOnce; ++c) {
        if (several || c == 0) to[c] = from[c * channel_stride];
      }
    }
    first += several ? kPlanesAtOnce : 1;
  }
}

template <class Stored>
void separate(const Transfer& transfer) {
  constexpr int kLanes = math::Native<ComputeOf<Stored>>::kLanes;
  const auto [planes, buffer, channels, length, channel_stride, stride] = transfer;
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto* from = static_cast<const ComputeOf<Stored>*>(buffer) + channel;
    auto* to = static_cast<Stored*>(planes) + channel * channel_stride;
    int64_t i = 0;
    for (; i + kLanes <= length; i += kLanes) {
      store_strided(load_strided<kLanes>(from + i * channels, channels), to + i * stride, stride);
    }
    for (; i < length; ++i) store_narrowed<1>(from[i * channels], to + i * stride);
  }
}

template <class... Stored>
constexpr detection::cpu::Table tabulate() {
  return {{run_box<true, Stored>...},
          {run_box<false, Stored>...},
          {interleave<Stored>...},
          {separate<Stored>...}};
}

}  // namespace myops::inline MYOPS_ISA::roi_kernels

template <>
MYOPS_API constinit const myops::detection::cpu::Table
    myops::IsaTable<myops::detection::cpu::Table, void, myops::Isa::MYOPS_ISA>::table =
        roi_kernels::tabulate<float, double, Float16, BFloat16>();
