// What one CUDA thread does. Each body returns false on meeting a wrong batch index, having touched
// nothing for that box. The tests run this same code on the host.
#pragma once

#include <myops/detection/roi_align/geometry.h>
#include <myops/runtime/cuda/threads.h>

#include <cassert>

namespace myops::detection::cuda {

enum class Pass : uint8_t {
  pool,
  scatter,  // Backward with atomic additions, into a zeroed map of the compute type.
  gather,   // Backward that repeats bit for bit: each thread owns pixels, and visits every box.
};

// The channels that share a thread.
MYOPS_INLINE constexpr int channels_of(Pass pass) { return pass == Pass::gather ? 16 : 4; }

MYOPS_INLINE int64_t threads_of(Pass pass, const Pooling& pooling) {
  const int64_t* sizes = (pass == Pass::gather ? pooling.map : pooling.pooled).sizes;
  return sizes[0] * divide_up(sizes[1], channels_of(pass)) * sizes[2] * sizes[3];
}

// The position-th element of an array, counted so that neighbouring threads touch neighbours.
// Int is int32_t wherever that reaches every element.
template <class Int>
struct Index {
  MYOPS_INLINE Index(Int position, const Array& array, Int channels) {
    const bool channels_last = array.strides[1] == 1;
    if (channels_last) channel = take(position, channels);
    column = take(position, static_cast<Int>(array.sizes[3]));
    row = take(position, static_cast<Int>(array.sizes[2]));
    if (!channels_last) channel = take(position, channels);
    first = position;
  }

  Int first, channel = 0, row, column;

 private:
  MYOPS_INLINE static Int take(Int& position, Int size) {
    using Unsigned = math::UnsignedOf<Int>;
    const auto outer =
        static_cast<Int>(static_cast<Unsigned>(position) / static_cast<Unsigned>(size));
    const Int index = position - outer * size;
    position = outer;
    return index;
  }
};

template <class Int>
MYOPS_INLINE Int offset_of(const Array& array, Int first, Int channel, Int row, Int column) {
  const auto stride = [&](int axis) { return static_cast<Int>(array.strides[axis]); };
  return first * stride(0) + channel * stride(1) + row * stride(2) + column * stride(3);
}

// Calls visit(sample) along one axis of a bin. Samples between the same two pixels are joined
// first, or a fine grid would add millions of terms, each too small to change the sum.
template <class Coordinate, class Int, class Visit>
MYOPS_INLINE void for_each_sample(const Axis<Coordinate, Int>& axis, Int bin_index, Visit visit) {
  const auto bin = axis.bin(bin_index);
  Sample<Coordinate, Int> held{-1, -1, 0, 0};
  MYOPS_ROLLED
  for (Int i = 0; i <= bin.count; ++i) {
    Sample<Coordinate, Int> next{-1, -1, 0, 0};
    if (i < bin.count && !axis.sample(bin, i, next)) continue;
    if (next.low == held.low) {
      held.low_weight += next.low_weight;
      held.high_weight += next.high_weight;
      continue;
    }
    if (held.low >= 0) visit(held);
    held = next;
  }
}

// Calls visit(offset, weight) for the four pixels around each sample of a bin.
template <class Coordinate, class Int, class Visit>
MYOPS_INLINE void for_each_corner(const Box<Coordinate, Int>& box, const Index<Int>& at,
                                  const Array& map, Visit visit) {
  for_each_sample(box.rows, at.row, [&](const Sample<Coordinate, Int>& y) {
    for_each_sample(box.columns, at.column, [&](const Sample<Coordinate, Int>& x) {
      visit(offset_of<Int>(map, 0, 0, y.low, x.low), y.low_weight * x.low_weight);
      visit(offset_of<Int>(map, 0, 0, y.low, x.high), y.low_weight * x.high_weight);
      visit(offset_of<Int>(map, 0, 0, y.high, x.low), y.high_weight * x.low_weight);
      visit(offset_of<Int>(map, 0, 0, y.high, x.high), y.high_weight * x.high_weight);
    });
  });
}

// One place of an array, in several channels that share the work of finding its samples. They lie
// `groups` apart, so that neighbouring threads touch neighbours in either layout.
template <class Int, int kChannels>
struct PlaceOfThread {
  MYOPS_INLINE PlaceOfThread(const Array& array, int64_t thread)
      : channels(static_cast<Int>(array.sizes[1])),
        groups((channels + kChannels - 1) / kChannels),
        at(static_cast<Int>(thread), array, groups) {}

  [[nodiscard]] MYOPS_INLINE bool has(int c) const { return at.channel + c * groups < channels; }
  // A channel past the last repeats the first, so reading it needs no branch.
  [[nodiscard]] MYOPS_INLINE Int channel(int c) const {
    return at.channel + (has(c) ? c * groups : 0);
  }
  [[nodiscard]] MYOPS_INLINE Int offset_in(const Array& array, int c) const {
    return offset_of(array, at.first, channel(c), at.row, at.column);
  }

  Int channels, groups;
  Index<Int> at;
};

template <class Stored, class Coordinate, class Int>
struct Bodies {
  using T = ComputeOf<Stored>;
  using Rectangle = Box<Coordinate, Int>;

  struct Pool {
    static constexpr int kChannels = channels_of(Pass::pool);
    using Place = PlaceOfThread<Int, kChannels>;

    MYOPS_INLINE static bool run(const Pooling& pooling, int64_t thread) {
      const Place bin(pooling.pooled, thread);
      const Rectangle box(pooling, bin.at.first);
      if (box.image < 0) return false;
      T sums[kChannels];
      Int planes[kChannels];
      MYOPS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        sums[c] = box.finite ? T{0} : static_cast<T>(math::kNaN);
        planes[c] = offset_of<Int>(pooling.map, box.image, bin.channel(c), 0, 0);
      }
      if (box.finite) {
        for_each_corner(box, bin.at, pooling.map, [&](Int offset, Coordinate weight) {
          MYOPS_UNROLL
          for (int c = 0; c < kChannels; ++c) {
            sums[c] += static_cast<T>(weight) * read(pooling.map, planes[c] + offset);
          }
        });
      }
      MYOPS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        if (!bin.has(c)) continue;
        math::store_narrowed<1>(
            sums[c], static_cast<Stored*>(pooling.pooled.data) + bin.offset_in(pooling.pooled, c));
      }
      return true;
    }
  };

  struct Scatter {
    static constexpr int kChannels = channels_of(Pass::scatter);
    using Place = PlaceOfThread<Int, kChannels>;

    MYOPS_INLINE static bool run(const Pooling& pooling, int64_t thread) {
      const Place bin(pooling.pooled, thread);
      const Rectangle box(pooling, bin.at.first);
      if (box.image < 0 || !box.finite) return box.image >= 0;
      T gradients[kChannels];
      Int planes[kChannels];
      MYOPS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        gradients[c] = read(pooling.pooled, bin.offset_in(pooling.pooled, c));
        planes[c] = offset_of<Int>(pooling.map, box.image, bin.channel(c), 0, 0);
      }
      T* const map = static_cast<T*>(pooling.map.data);
      for_each_corner(box, bin.at, pooling.map, [&](Int offset, Coordinate weight) {
        MYOPS_UNROLL
        for (int c = 0; c < kChannels; ++c) {
          if (!bin.has(c)) continue;
#ifdef __CUDA_ARCH__
          atomicAdd(map + (planes[c] + offset), static_cast<T>(weight) * gradients[c]);
#else
          map[planes[c] + offset] += static_cast<T>(weight) * gradients[c];
#endif
        }
      });
      return true;
    }
  };

  struct Gather {
    static constexpr int kChannels = channels_of(Pass::gather);
    using Place = PlaceOfThread<Int, kChannels>;

    MYOPS_INLINE static bool run(const Pooling& pooling, int64_t thread) {
      const Place pixel(pooling.map, thread);
      const auto boxes = static_cast<Int>(pooling.pooled.sizes[0]);
      const auto scale = static_cast<Coordinate>(pooling.spatial_scale);
      T sums[kChannels] = {};
      const auto* corners = static_cast<const Coordinate*>(pooling.boxes);
      for (Int index = 0; index < boxes; ++index, corners += 5) {
        using Along = Axis<Coordinate, Int>;
        if (corners[0] == static_cast<Coordinate>(pixel.at.first) &&
            Along::may_reach(corners[2], corners[4], scale, pixel.at.row) &&
            Along::may_reach(corners[1], corners[3], scale, pixel.at.column)) {
          add_box(pooling, pixel, index, sums);
        }
      }
      MYOPS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        if (pixel.has(c))
          static_cast<T*>(pooling.map.data)[pixel.offset_in(pooling.map, c)] = sums[c];
      }
      bool valid = true;
      for (Int index = 0; thread == 0 && index < boxes; ++index) {
        valid = valid && Rectangle(pooling, index).image >= 0;
      }
      return valid;
    }

    MYOPS_INLINE static void add_box(const Pooling& pooling, const Place& pixel, Int index,
                                     T* sums) {
      const Array& pooled = pooling.pooled;
      const Rectangle box(pooling, index);
      if (box.image != pixel.at.first || !box.finite) return;
      Int row, row_end, first_column, column_end;
      box.rows.bins_near(pixel.at.row, static_cast<Int>(pooled.sizes[2]), row, row_end);
      box.columns.bins_near(pixel.at.column, static_cast<Int>(pooled.sizes[3]), first_column,
                            column_end);
      for (; row < row_end; ++row) {
        const Coordinate row_weight = box.rows.weight_of(pixel.at.row, row);
        for (Int column = first_column; row_weight != 0 && column < column_end; ++column) {
          const auto weight =
              static_cast<T>(row_weight * box.columns.weight_of(pixel.at.column, column));
          if (weight == 0) continue;
          MYOPS_UNROLL
          for (int c = 0; c < kChannels; ++c) {
            sums[c] +=
                weight * read(pooled, offset_of(pooled, index, pixel.channel(c), row, column));
          }
        }
      }
    }
  };

  MYOPS_INLINE static T read(const Array& array, Int offset) {
    return math::load_widened<1>(static_cast<const Stored*>(array.data) + offset).lanes;
  }
};

template <Pass kPass, class Stored, class Coordinate, class Int>
struct Body {
  static constexpr int kBlocksWanted = kPass == Pass::pool && sizeof(Int) == 4 ? 4 : 1;
  using Arguments = Pooling;

  MYOPS_INLINE static bool is_valid_after_running(const Pooling& pooling, int64_t thread) {
    using Of = Bodies<Stored, Coordinate, Int>;
    if constexpr (kPass == Pass::pool) return Of::Pool::run(pooling, thread);
    if constexpr (kPass == Pass::scatter) return Of::Scatter::run(pooling, thread);
    if constexpr (kPass == Pass::gather) return Of::Gather::run(pooling, thread);
  }

  MYOPS_INLINE static void run(const Pooling& pooling, int64_t block, int thread_of_block) {
    const int64_t thread = block * kThreadsPerBlock + thread_of_block;
    if (thread >= threads_of(kPass, pooling) || is_valid_after_running(pooling, thread)) return;
    assert(false && "myops::roi_align: a box's batch index is not that of an image");
  }
};

}  // namespace myops::detection::cuda
