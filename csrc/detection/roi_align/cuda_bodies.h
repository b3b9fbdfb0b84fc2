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

// Calls visit(offset, weight) for the four pixels around each sample of a bin.
template <class Coordinate, class Visit>
MYOPS_INLINE void for_each_corner(const Box<Coordinate>& box, const Index& at, const Array& map,
                                  Visit visit) {
  const auto rows = box.rows.bin(at.row);
  const auto columns = box.columns.bin(at.column);
  for (int64_t i = 0; i < rows.count; ++i) {
    Sample<Coordinate> y;
    if (!box.rows.sample(rows, i, y)) continue;
    for (int64_t j = 0; j < columns.count; ++j) {
      Sample<Coordinate> x;
      if (!box.columns.sample(columns, j, x)) continue;
      visit(y.low * map.strides[2] + x.low * map.strides[3], y.low_weight * x.low_weight);
      visit(y.low * map.strides[2] + x.high * map.strides[3], y.low_weight * x.high_weight);
      visit(y.high * map.strides[2] + x.low * map.strides[3], y.high_weight * x.low_weight);
      visit(y.high * map.strides[2] + x.high * map.strides[3], y.high_weight * x.high_weight);
    }
  }
}

template <class Stored, class Coordinate>
struct Bodies {
  using T = ComputeOf<Stored>;

  struct Pool {
    static int64_t threads(const Pooling& pooling) { return pooling.pooled.element_count(); }

    MYOPS_INLINE static bool run(const Pooling& pooling, int64_t thread) {
      const Index at(thread, pooling.pooled, pooling.pooled.sizes[1]);
      const Box<Coordinate> box(pooling, at.first);
      if (box.image < 0) return false;
      T sum = box.finite ? T{0} : static_cast<T>(math::kNaN);
      const auto* plane = element<const Stored>(pooling.map, box.image, at.channel);
      if (box.finite) {
        for_each_corner(box, at, pooling.map, [&](int64_t offset, Coordinate weight) {
          sum += static_cast<T>(weight) * math::load_widened<1>(plane + offset).lanes;
        });
      }
      math::store_narrowed<1>(
          sum, element<Stored>(pooling.pooled, at.first, at.channel, at.row, at.column));
      return true;
    }
  };

  struct Scatter {
    static int64_t threads(const Pooling& pooling) { return pooling.pooled.element_count(); }

    MYOPS_INLINE static bool run(const Pooling& pooling, int64_t thread) {
      const Index at(thread, pooling.pooled, pooling.pooled.sizes[1]);
      const Box<Coordinate> box(pooling, at.first);
      if (box.image < 0 || !box.finite) return box.image >= 0;
      const T gradient = read(pooling.pooled, at.first, at.channel, at.row, at.column);
      T* plane = element<T>(pooling.map, box.image, at.channel);
      for_each_corner(box, at, pooling.map, [&](int64_t offset, Coordinate weight) {
#ifdef __CUDA_ARCH__
        atomicAdd(plane + offset, static_cast<T>(weight) * gradient);
#else
        plane[offset] += static_cast<T>(weight) * gradient;
#endif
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
