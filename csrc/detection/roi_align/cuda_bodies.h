// What one CUDA thread does. Each body returns false on meeting a wrong batch index, having touched
// nothing for that box. The tests run this same code on the host.
#pragma once

#include <myops/detection/roi_align/geometry.h>
#include <myops/runtime/convert.h>

namespace myops::detection::cuda {

enum class Pass : uint8_t {
  pool,
  scatter,  // Backward with atomic additions, into a zeroed map of the compute type.
  gather,   // Backward that repeats bit for bit: each thread owns pixels, and visits every box.
};

// The position-th element of an array, counted so that neighbouring threads touch neighbours.
struct Index {
  MYOPS_INLINE Index(int64_t position, const Array& array, int64_t channels) {
    const bool channels_last = array.strides[1] == 1;
    if (channels_last) channel = take(position, channels);
    column = take(position, array.sizes[3]);
    row = take(position, array.sizes[2]);
    if (!channels_last) channel = take(position, channels);
    first = position;
  }

  int64_t first, channel = 0, row, column;

 private:
  MYOPS_INLINE static int64_t take(int64_t& position, int64_t size) {
    const int64_t outer = position / size;
    const int64_t index = position - outer * size;
    position = outer;
    return index;
  }
};

template <class Element>
MYOPS_INLINE Element* element(const Array& array, int64_t first, int64_t channel, int64_t row = 0,
                              int64_t column = 0) {
  return static_cast<Element*>(array.data) + first * array.strides[0] + channel * array.strides[1] +
         row * array.strides[2] + column * array.strides[3];
}

// Calls visit(sample) along one axis of a bin. Samples between the same two pixels are joined
// first, or a fine grid would add millions of terms, each too small to change the sum.
template <class Coordinate, class Visit>
MYOPS_INLINE void for_each_sample(const Axis<Coordinate>& axis, int64_t bin_index, Visit visit) {
  const auto bin = axis.bin(bin_index);
  Sample<Coordinate> held{-1, -1, 0, 0};
  for (int64_t i = 0; i <= bin.count; ++i) {
    Sample<Coordinate> next{-1, -1, 0, 0};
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
template <class Coordinate, class Visit>
MYOPS_INLINE void for_each_corner(const Box<Coordinate>& box, const Index& at, const Array& map,
                                  Visit visit) {
  for_each_sample(box.rows, at.row, [&](const Sample<Coordinate>& y) {
    for_each_sample(box.columns, at.column, [&](const Sample<Coordinate>& x) {
      visit(y.low * map.strides[2] + x.low * map.strides[3], y.low_weight * x.low_weight);
      visit(y.low * map.strides[2] + x.high * map.strides[3], y.low_weight * x.high_weight);
      visit(y.high * map.strides[2] + x.low * map.strides[3], y.high_weight * x.low_weight);
      visit(y.high * map.strides[2] + x.high * map.strides[3], y.high_weight * x.high_weight);
    });
  });
}

// One bin of one box, in several channels that share the work of finding its samples. They lie
// `groups` apart, so that neighbouring threads touch neighbours in either layout.
struct BinOfThread {
  static constexpr int kChannels = 4;

  static int64_t threads(const Pooling& pooling) {
    const int64_t* sizes = pooling.pooled.sizes;
    return sizes[0] * divide_up(sizes[1], kChannels) * sizes[2] * sizes[3];
  }

  MYOPS_INLINE BinOfThread(const Array& pooled, int64_t thread)
      : channels(pooled.sizes[1]),
        groups(divide_up(channels, kChannels)),
        at(thread, pooled, groups) {}

  [[nodiscard]] MYOPS_INLINE bool has(int c) const { return at.channel + c * groups < channels; }
  // A channel past the last repeats the first, so reading it needs no branch.
  [[nodiscard]] MYOPS_INLINE int64_t channel(int c) const {
    return at.channel + (has(c) ? c * groups : 0);
  }

  int64_t channels, groups;
  Index at;
};

template <class Stored, class Coordinate>
struct Bodies {
  using T = ComputeOf<Stored>;

  struct Pool {
    static constexpr int kChannels = BinOfThread::kChannels;

    static int64_t threads(const Pooling& pooling) { return BinOfThread::threads(pooling); }

    MYOPS_INLINE static bool run(const Pooling& pooling, int64_t thread) {
      const BinOfThread bin(pooling.pooled, thread);
      const Index& at = bin.at;
      const Box<Coordinate> box(pooling, at.first);
      if (box.image < 0) return false;
      T sums[kChannels];
      const Stored* planes[kChannels];
      MYOPS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        sums[c] = box.finite ? T{0} : static_cast<T>(math::kNaN);
        planes[c] = element<const Stored>(pooling.map, box.image, bin.channel(c));
      }
      if (box.finite) {
        for_each_corner(box, at, pooling.map, [&](int64_t offset, Coordinate weight) {
          MYOPS_UNROLL
          for (int c = 0; c < kChannels; ++c) {
            sums[c] += static_cast<T>(weight) * math::load_widened<1>(planes[c] + offset).lanes;
          }
        });
      }
      MYOPS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        if (!bin.has(c)) continue;
        math::store_narrowed<1>(
            sums[c], element<Stored>(pooling.pooled, at.first, bin.channel(c), at.row, at.column));
      }
      return true;
    }
  };

  struct Scatter {
    static constexpr int kChannels = BinOfThread::kChannels;

    static int64_t threads(const Pooling& pooling) { return BinOfThread::threads(pooling); }

    MYOPS_INLINE static bool run(const Pooling& pooling, int64_t thread) {
      const BinOfThread bin(pooling.pooled, thread);
      const Index& at = bin.at;
      const Box<Coordinate> box(pooling, at.first);
      if (box.image < 0 || !box.finite) return box.image >= 0;
      T gradients[kChannels];
      T* planes[kChannels];
      MYOPS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        gradients[c] = read(pooling.pooled, at.first, bin.channel(c), at.row, at.column);
        planes[c] = element<T>(pooling.map, box.image, bin.channel(c));
      }
      for_each_corner(box, at, pooling.map, [&](int64_t offset, Coordinate weight) {
        MYOPS_UNROLL
        for (int c = 0; c < kChannels; ++c) {
          if (!bin.has(c)) continue;
#ifdef __CUDA_ARCH__
          atomicAdd(planes[c] + offset, static_cast<T>(weight) * gradients[c]);
#else
          planes[c][offset] += static_cast<T>(weight) * gradients[c];
#endif
        }
      });
      return true;
    }
  };

  struct Gather {
    static constexpr int kChannels = 8;  // For each thread; they share the search through boxes.

    static int64_t threads(const Pooling& pooling) {
      const int64_t* sizes = pooling.map.sizes;
      return sizes[0] * divide_up(sizes[1], kChannels) * sizes[2] * sizes[3];
    }

    MYOPS_INLINE static bool run(const Pooling& pooling, int64_t thread) {
      const Array& pooled = pooling.pooled;
      const Index at(thread, pooling.map, divide_up(pooled.sizes[1], kChannels));
      const int64_t channel = at.channel * kChannels;
      const int64_t channels = smaller(kChannels, pooled.sizes[1] - channel);
      T sums[kChannels] = {};
      bool valid = true;
      for (int64_t index = 0; index < pooled.sizes[0]; ++index) {
        const Box<Coordinate> box(pooling, index);
        valid = valid && box.image >= 0;
        if (box.image != at.first || !box.finite || !box.rows.may_reach(at.row, pooled.sizes[2]) ||
            !box.columns.may_reach(at.column, pooled.sizes[3])) {
          continue;
        }
        for (int64_t row = 0; row < pooled.sizes[2]; ++row) {
          const Coordinate row_weight = box.rows.weight_of(at.row, row);
          for (int64_t column = 0; row_weight != 0 && column < pooled.sizes[3]; ++column) {
            const auto weight =
                static_cast<T>(row_weight * box.columns.weight_of(at.column, column));
            if (weight == 0) continue;
            MYOPS_UNROLL
            for (int c = 0; c < kChannels; ++c) {
              if (c < channels) sums[c] += weight * read(pooled, index, channel + c, row, column);
            }
          }
        }
      }
      MYOPS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        if (c < channels)
          *element<T>(pooling.map, at.first, channel + c, at.row, at.column) = sums[c];
      }
      return valid;
    }
  };

  MYOPS_INLINE static T read(const Array& array, int64_t first, int64_t channel, int64_t row,
                             int64_t column) {
    return math::load_widened<1>(element<const Stored>(array, first, channel, row, column)).lanes;
  }
};

// Calls `run(Body{})` with the body for this pass and these types.
template <class Run>
auto with_body(Pass pass, const Pooling& pooling, Run run) {
  return visit_type(pooling.type, [&]<class Stored>(Stored /*type*/) {
    const auto choose = [&]<class Of>(Of /*bodies*/) {
      if (pass == Pass::pool) return run(typename Of::Pool{});
      return pass == Pass::scatter ? run(typename Of::Scatter{}) : run(typename Of::Gather{});
    };
    return pooling.boxes_are_double ? choose(Bodies<Stored, double>{})
                                    : choose(Bodies<Stored, ComputeOf<Stored>>{});
  });
}

// Returns CUDA's message if the launch fails, or else null.
const char* launch(Pass pass, const Pooling& pooling, void* stream);

}  // namespace myops::detection::cuda
