// Where a box samples the map. The CPU and CUDA kernels share it, and it is safe for any bits in
// a box: every index that it gives is on the map, and every count is bounded by the map's size.
#pragma once

#include <myops/runtime/element.h>

#include <cmath>

namespace myops::detection {

// A four-dimensional tensor: [image or box, channel, row, column].
struct Array {
  void* data;
  int64_t sizes[4];
  int64_t strides[4];
};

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
template <class T>
struct Sample {
  int64_t low, high;
  T low_weight, high_weight;
};

// One axis of a box. For ordinary boxes the arithmetic is torchvision's, operation for operation,
// since a sample's count and its being on the map both jump.
template <class T>
class Axis {
 public:
  // The samples of one bin that may fall on the map.
  struct Bin {
    T start;
    T first;
    int64_t count;
  };

  MYOPS_INLINE Axis(T from, T to, const Pooling& pooling, int axis)
      : size_(pooling.map.sizes[axis]) {
    const auto scale = static_cast<T>(pooling.spatial_scale);
    const T offset = pooling.aligned ? T{0.5} : T{0};
    start_ = from * scale - offset;
    T length = (to * scale - offset) - start_;
    if (!pooling.aligned && length < 1) length = 1;
    bin_ = length / static_cast<T>(pooling.pooled.sizes[axis]);
    adaptive_ = pooling.sampling_ratio <= 0;
    grid_ = adaptive_ ? std::ceil(bin_) : static_cast<T>(pooling.sampling_ratio);
  }

  [[nodiscard]] MYOPS_INLINE Bin bin(int64_t index) const {
    const T start = start_ + static_cast<T>(index) * bin_;
    if (!(grid_ > 0) || size_ == 0) return {start, 0, 0};
    if (!adaptive_ || grid_ <= 8) return {start, 0, static_cast<int64_t>(grid_)};
    // Adaptive samples lie at least half a pixel apart, so few of a huge box's reach the map.
    const T spacing = bin_ / grid_;
    const T before = std::floor((-1 - start) / spacing) - 2;
    const T first = before > 0 ? before : 0;
    const T after = std::ceil((static_cast<T>(size_) - start) / spacing) + 2;
    const T count = (after < grid_ ? after : grid_) - first;
    const int64_t most = 2 * size_ + 8;
    if (!(count > 0)) return {start, 0, 0};
    return {start, first, count < static_cast<T>(most) ? static_cast<int64_t>(count) : most};
  }

  // False if the sample is off the map. The weights of a bin's samples include their average.
  MYOPS_INLINE bool sample(const Bin& bin, int64_t index, Sample<T>& sample) const {
    T at = bin.start + (bin.first + static_cast<T>(index) + T{0.5}) * bin_ / grid_;
    if (!(at >= -1 && at <= static_cast<T>(size_))) return false;
    if (at < 0) at = 0;
    sample.low = smaller(static_cast<int64_t>(at), size_ - 1);
    sample.high = smaller(sample.low + 1, size_ - 1);
    const T fraction = sample.low == sample.high ? 0 : at - static_cast<T>(sample.low);
    const T share = 1 / grid_;
    sample.low_weight = (1 - fraction) * share;
    sample.high_weight = fraction * share;
    return true;
  }

  // The total weight that a bin gives to one pixel.
  [[nodiscard]] MYOPS_INLINE T weight_of(int64_t pixel, int64_t bin_index) const {
    const Bin samples = bin(bin_index);
    T total = 0;
    for (int64_t i = 0; i < samples.count; ++i) {
      Sample<T> one;
      if (!sample(samples, i, one)) continue;
      total += (one.low == pixel ? one.low_weight : 0) + (one.high == pixel ? one.high_weight : 0);
    }
    return total;
  }

  // False only if none of the first `bins` bins gives the pixel any weight.
  [[nodiscard]] MYOPS_INLINE bool may_reach(int64_t pixel, int64_t bins) const {
    const T end = start_ + bin_ * static_cast<T>(bins);
    const T slack = 2 + (std::abs(start_) + std::abs(end)) * T{0x1p-20};
    const auto at = static_cast<T>(pixel);
    return !(at + slack < start_ && at + slack < end) && !(at - slack > start_ && at - slack > end);
  }

 private:
  int64_t size_;
  T start_, bin_, grid_;
  bool adaptive_;
};

template <class T>
struct Box {
  MYOPS_INLINE Box(const Pooling& pooling, int64_t index)
      : Box(pooling, static_cast<const T*>(pooling.boxes) + 5 * index) {}

  int64_t image;  // -1 if the box's batch index is not that of an image.
  bool finite;
  Axis<T> rows, columns;

 private:
  MYOPS_INLINE Box(const Pooling& pooling, const T* box)
      : image(box[0] >= 0 && box[0] < static_cast<double>(pooling.map.sizes[0]) &&
                      box[0] == std::floor(box[0])
                  ? static_cast<int64_t>(box[0])
                  : -1),
        finite(0 * box[1] + 0 * box[2] + 0 * box[3] + 0 * box[4] == 0),
        rows(box[2], box[4], pooling, 2),
        columns(box[1], box[3], pooling, 3) {}
};

}  // namespace myops::detection
