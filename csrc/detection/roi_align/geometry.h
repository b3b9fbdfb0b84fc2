// Where a box samples the map. The CPU and CUDA kernels share it, and it is safe for any bits in
// a box: every index that it gives is on the map, and every count is bounded by the map's size.
#pragma once

#include <myops/formula/element.h>

#include <cmath>

namespace myops::detection {

// A four-dimensional tensor: [image or box, channel, row, column].
struct Array {
  void* data;
  int64_t sizes[4];
  int64_t strides[4];
};

Array array_of(const auto& tensor, void* data) {
  return {data,
          {tensor.size(0), tensor.size(1), tensor.size(2), tensor.size(3)},
          {tensor.stride(0), tensor.stride(1), tensor.stride(2), tensor.stride(3)}};
}

// One call, in either direction: forward reads `map`, and backward reads `pooled`.
struct Pooling {
  Array map;
  Array pooled;
  ElementType type;
  const void* boxes;  // [K, 5], contiguous, in the type that coordinates are computed in.
  bool boxes_are_double;
  double spatial_scale;
  int sampling_ratio;
  bool aligned;
};

// A sample lies between two neighbouring pixels of one axis.
template <class T, class Int = int64_t>
struct Sample {
  Int low, high;
  T low_weight, high_weight;
};

// One axis of a box. For ordinary boxes the arithmetic is torchvision's, operation for operation,
// since a sample's count and its being on the map both jump.
template <class T, class Int = int64_t>
class Axis {
 public:
  // The samples of one bin that may fall on the map.
  struct Bin {
    T start;
    T first;
    Int count;
  };

  MYOPS_INLINE Axis(T from, T to, const Pooling& pooling, int axis)
      : size_(static_cast<Int>(pooling.map.sizes[axis])) {
    const auto scale = static_cast<T>(pooling.spatial_scale);
    const T offset = pooling.aligned ? T{0.5} : T{0};
    start_ = from * scale - offset;
    T length = (to * scale - offset) - start_;
    if (!pooling.aligned && length < 1) length = 1;
    bin_ = length / static_cast<T>(static_cast<Int>(pooling.pooled.sizes[axis]));
    adaptive_ = pooling.sampling_ratio <= 0;
    grid_ = adaptive_ ? std::ceil(bin_) : static_cast<T>(pooling.sampling_ratio);
  }

  [[nodiscard]] MYOPS_INLINE Bin bin(Int index) const {
    const T start = start_ + static_cast<T>(index) * bin_;
    if (!(grid_ > 0) || size_ == 0) return {start, 0, 0};
    if (!adaptive_ || grid_ <= 8) return {start, 0, static_cast<Int>(grid_)};
    // Adaptive samples lie at least half a pixel apart, so few of a huge box's reach the map.
    const T spacing = bin_ / grid_;
    const T before = std::floor((-1 - start) / spacing) - 2;
    const T first = before > 0 ? before : 0;
    const T after = std::ceil((static_cast<T>(size_) - start) / spacing) + 2;
    const T count = (after < grid_ ? after : grid_) - first;
    const Int most = 2 * size_ + 8;
    if (!(count > 0)) return {start, 0, 0};
    return {start, first, count < static_cast<T>(most) ? static_cast<Int>(count) : most};
  }

  // False if the sample is off the map. The weights of a bin's samples include their average.
  MYOPS_INLINE bool sample(const Bin& bin, Int index, Sample<T, Int>& sample) const {
    T at = bin.start + (bin.first + static_cast<T>(index) + T{0.5}) * bin_ / grid_;
    if (!(at >= -1 && at <= static_cast<T>(size_))) return false;
    if (at < 0) at = 0;
    sample.low = static_cast<Int>(at) < size_ ? static_cast<Int>(at) : size_ - 1;
    sample.high = sample.low + 1 < size_ ? sample.low + 1 : sample.low;
    const T fraction = sample.low == sample.high ? 0 : at - static_cast<T>(sample.low);
    const T share = 1 / grid_;
    sample.low_weight = (1 - fraction) * share;
    sample.high_weight = fraction * share;
    return true;
  }

  // The total weight that a bin gives to one pixel.
  [[nodiscard]] MYOPS_INLINE T weight_of(Int pixel, Int bin_index) const {
    const Bin samples = bin(bin_index);
    T total = 0;
    for (Int i = 0; i < samples.count; ++i) {
      Sample<T, Int> one;
      if (!sample(samples, i, one)) continue;
      total += (one.low == pixel ? one.low_weight : 0) + (one.high == pixel ? one.high_weight : 0);
    }
    return total;
  }

  // False only if a box with these ends gives the pixel no weight. It takes no division.
  MYOPS_INLINE static bool may_reach(T from, T to, T scale, Int pixel) {
    const T middle = (from * scale + to * scale) / 2;
    const T half_length = std::abs(to * scale - from * scale) / 2;
    const auto at = static_cast<T>(pixel);
    return !(std::abs(at - middle) > half_length + 2 + slack(std::abs(middle) + half_length));
  }

  // Of the first `bins` bins, only those from `first` up to `end` can give the pixel any weight.
  MYOPS_INLINE void bins_near(Int pixel, Int bins, Int& first, Int& end) const {
    const auto at = static_cast<T>(pixel);
    const auto all = static_cast<T>(bins);
    const T reach = 1 + slack(std::abs(start_) + std::abs(bin_) * all + at);
    const T low = (at - reach - start_) / bin_;
    const T high = (at + reach - start_) / bin_ + 1;
    first = bin_ > 0 && low > 0 ? (low < all ? static_cast<Int>(low) : bins) : 0;
    end = bin_ > 0 && high < all ? (high > 0 ? static_cast<Int>(high) : 0) : bins;
  }

 private:
  // More than all the rounding of coordinates of this size.
  MYOPS_INLINE static T slack(T magnitude) { return (1 + magnitude) * T{0x1p-19}; }

  Int size_;
  T start_, bin_, grid_;
  bool adaptive_;
};

template <class T, class Int = int64_t>
struct Box {
  MYOPS_INLINE Box(const Pooling& pooling, Int index)
      : Box(pooling, static_cast<const T*>(pooling.boxes) + 5 * int64_t{index}) {}

  Int image;  // -1 if the box's batch index is not that of an image.
  bool finite;
  Axis<T, Int> rows, columns;

 private:
  MYOPS_INLINE Box(const Pooling& pooling, const T* box)
      : image(box[0] >= 0 && box[0] < static_cast<double>(pooling.map.sizes[0]) &&
                      box[0] == std::floor(box[0])
                  ? static_cast<Int>(box[0])
                  : -1),
        finite(0 * box[1] + 0 * box[2] + 0 * box[3] + 0 * box[4] == 0),
        rows(box[2], box[4], pooling, 2),
        columns(box[1], box[3], pooling, 3) {}
};

}  // namespace myops::detection
