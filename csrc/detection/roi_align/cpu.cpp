// Shares the work among threads. Vector code needs channels innermost, so where they are not and
// an image has many boxes, a block of its channels is first interleaved into a slab.
#include <c10/util/Exception.h>
#include <myops/detection/roi_align/cpu.h>
#include <myops/detection/roi_align/cpu_table.h>
#include <myops/runtime/capability.h>
#include <myops/runtime/parallel.h>

#include <algorithm>
#include <cstring>
#include <iomanip>
#include <memory>
#include <span>
#include <vector>

namespace myops::detection::cpu {
namespace {

constexpr int64_t kSlabChannels = 32;
constexpr int64_t kFewestSlabChannels = 8;
constexpr int64_t kDirectChannels = 256;
constexpr int64_t kOutputsPerThread = 2048;

class TapList {
 public:
  template <class T>
  Taps fill(const Axis<T>& axis, int64_t bins, int64_t map_stride, int64_t bin_stride) {
    taps_.clear();
    starts_.assign(1, 0);
    for (int64_t index = 0; index < bins; ++index) {
      const auto bin = axis.bin(index);
      for (int64_t i = 0; i < bin.count; ++i) {
        Sample<T> sample;
        if (!axis.sample(bin, i, sample)) continue;
        add(sample.low * map_stride, sample.low_weight);
        add(sample.high * map_stride, sample.high_weight);
      }
      starts_.push_back(std::ssize(taps_));
    }
    return {taps_.data(), starts_.data(), bins, bin_stride};
  }

 private:
  // Samples come in order, so a pixel that the bin already has is among its last few.
  void add(int64_t offset, double weight) {
    const int64_t oldest = std::max<int64_t>(starts_.back(), std::ssize(taps_) - 3);
    for (int64_t i = std::ssize(taps_) - 1; i >= oldest; --i) {
      if (taps_[i].offset != offset) continue;
      taps_[i].weight += weight;
      return;
    }
    taps_.push_back({offset, weight});
  }

  std::vector<Tap> taps_;
  std::vector<int64_t> starts_;
};

// A run of one image's channels, in the map itself or in a slab.
struct View {
  void* data;
  int64_t first_channel, channels;
  int64_t channel_stride, row_stride, column_stride;
};

template <class T>
class Job {
 public:
  explicit Job(const Pooling& pooling)
      : pooling_(pooling),
        map_(pooling.map),
        table_(PerIsa<Table>::of<void>().current()),
        type_(static_cast<int>(pooling.type)),
        pixels_(map_.sizes[2] * map_.sizes[3]),
        bins_(pooling.pooled.sizes[2] * pooling.pooled.sizes[3]) {
    sort_boxes();
  }

  void pool() const {
    for (const int64_t box : not_finite_) fill_with_nan(box);
    if (map_.strides[1] != 1 && worth_a_slab(std::ssize(sorted_), map_.sizes[0])) {
      for_each_block([&](Worker& worker, int64_t image, View view) {
        if (worth_a_slab(std::ssize(boxes_of(image)), 1)) {
          const View slab = worker.slab_like(view, pixels_, map_.sizes[3], size_of(pooling_.type));
          transfer(table_.interleave[type_], view, slab, size_of(pooling_.type));
          view = slab;
        }
        for (const int64_t box : boxes_of(image))
          worker.run(table_.pool[type_], pooling_, box, view);
      });
      return;
    }
    const int64_t width = map_.strides[1] == 1 ? kDirectChannels : kSlabChannels;
    const int64_t boxes = std::ssize(sorted_);
    const int64_t outputs = bins_ * std::clamp<int64_t>(map_.sizes[1], 1, width);
    parallel_for(divide_up(map_.sizes[1], width) * boxes, divide_up(kOutputsPerThread, outputs),
                 [&](int64_t begin, int64_t end) {
                   Worker worker;
                   for (int64_t i = begin; i < end; ++i) {
                     const int64_t box = sorted_[i % boxes];
                     const View view =
                         view_of(Box<T>(pooling_, box).image, i / boxes * width, width);
                     worker.run(table_.pool[type_], pooling_, box, view);
                   }
                 });
  }

  // One thread owns each block, and takes its boxes in a fixed order, so the bits repeat.
  void spread() const {
    if (pixels_ == 0 || map_.sizes[1] == 0) return;  // Its other sizes may be huge.
    const int sum_size = size_of(compute_type(pooling_.type));
    for_each_block([&](Worker& worker, int64_t image, const View& view) {
      const auto boxes = boxes_of(image);
      const bool direct = sum_size == size_of(pooling_.type) &&
                          (view.channel_stride == 1 || !worth_a_slab(std::ssize(boxes), 1));
      const View sums = direct ? view : worker.slab_like(view, pixels_, map_.sizes[3], sum_size);
      clear(sums, sum_size);
      for (const int64_t box : boxes) worker.run(table_.spread[type_], pooling_, box, sums);
      if (!direct) transfer(table_.separate[type_], view, sums, sum_size);
    });
  }

 private:
  class Worker {
   public:
    View slab_like(const View& view, int64_t pixels, int64_t columns, int element_size) {
      size_t bytes = pixels * view.channels * element_size;
      if (bytes >= capacity_) {
        capacity_ = bytes + kAlignment;
        slab_ = std::make_unique_for_overwrite<char[]>(capacity_ + kAlignment);
      }
      void* data = slab_.get();
      size_t space = capacity_ + kAlignment;
      return {std::align(kAlignment, bytes, data, space),
              view.first_channel,
              view.channels,
              1,
              columns * view.channels,
              view.channels};
    }

    void run(void (*kernel)(const Work&), const Pooling& pooling, int64_t index, const View& view) {
      const Box<T> box(pooling, index);
      const Array& pooled = pooling.pooled;
      kernel({view.data, address(pooled, pooling.type, index, view.first_channel), view.channels,
              view.channel_stride, pooled.strides[1],
              rows_.fill(box.rows, pooled.sizes[2], view.row_stride, pooled.strides[2]),
              columns_.fill(box.columns, pooled.sizes[3], view.column_stride, pooled.strides[3])});
    }

   private:
    static constexpr size_t kAlignment = 64;
    TapList rows_, columns_;
    std::unique_ptr<char[]> slab_;
    size_t capacity_ = 0;
  };

  static char* address(const Array& array, ElementType type, int64_t first, int64_t channel) {
    return static_cast<char*>(array.data) +
           (first * array.strides[0] + channel * array.strides[1]) * size_of(type);
  }

  // By image, and then from top to bottom, so that neighbours find their pixels in the cache.
  void sort_boxes() {
    const auto* boxes = static_cast<const T*>(pooling_.boxes);
    for (int64_t index = 0; index < pooling_.pooled.sizes[0]; ++index) {
      const Box<T> box(pooling_, index);
      TORCH_CHECK(box.image >= 0, "myops::roi_align: box ", index, " has the batch index ",
                  std::setprecision(std::numeric_limits<T>::digits10 + 2), boxes[5 * index],
                  ", which is not a whole number in [0, ", map_.sizes[0], ")");
      (box.finite ? sorted_ : not_finite_).push_back(index);
    }
    std::ranges::sort(sorted_, {}, [&](int64_t index) {
      const T* box = boxes + 5 * index;
      return std::tuple(box[0], box[2] / 2 + box[4] / 2, index);
    });
  }

  [[nodiscard]] std::span<const int64_t> boxes_of(int64_t image) const {
    const auto* boxes = static_cast<const T*>(pooling_.boxes);
    const auto first_of = [&](int64_t wanted) {
      return std::ranges::lower_bound(sorted_, wanted, {}, [&](int64_t index) {
        return static_cast<int64_t>(boxes[5 * index]);
      });
    };
    return {first_of(image), first_of(image + 1)};
  }

  // A bin costs about as much in scalar code as this many pixels cost to interleave.
  [[nodiscard]] bool worth_a_slab(int64_t boxes, int64_t images) const {
    constexpr double kPixelsPerBin = 8;
    return map_.sizes[1] >= kFewestSlabChannels && pixels_ > 0 &&
           kPixelsPerBin * static_cast<double>(boxes * bins_) >
               static_cast<double>(images * pixels_);
  }

  [[nodiscard]] View view_of(int64_t image, int64_t first_channel, int64_t width) const {
    return {address(map_, pooling_.type, image, first_channel),
            first_channel,
            std::min(width, map_.sizes[1] - first_channel),
            map_.strides[1],
            map_.strides[2],
            map_.strides[3]};
  }

  // Images alternate fastest, which shares uneven numbers of boxes evenly among threads.
  void for_each_block(auto body) const {
    const int64_t images = map_.sizes[0];
    const int64_t width = map_.sizes[1] > kSlabChannels ? kSlabChannels : kSlabChannels / 2;
    parallel_for(images * divide_up(map_.sizes[1], width), 1, [&](int64_t begin, int64_t end) {
      Worker worker;
      for (int64_t i = begin; i < end; ++i) {
        body(worker, i % images, view_of(i % images, i / images * width, width));
      }
    });
  }

  // Row by row, so that the slab's part stays in the first-level cache.
  void transfer(void (*kernel)(const Transfer&), const View& view, const View& slab,
                int slab_element_size) const {
    for (int64_t row = 0; row < map_.sizes[2]; ++row) {
      kernel({static_cast<char*>(view.data) + row * view.row_stride * size_of(pooling_.type),
              static_cast<char*>(slab.data) + row * slab.row_stride * slab_element_size,
              view.channels, map_.sizes[3], view.channel_stride, view.column_stride});
    }
  }

  // The view is part of a dense array, with either its channels or its pixels innermost.
  void clear(const View& view, int element_size) const {
    auto* data = static_cast<char*>(view.data);
    if (view.channel_stride != 1 || view.column_stride == view.channels || pixels_ == 1) {
      std::memset(data, 0, view.channels * pixels_ * element_size);
      return;
    }
    for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
      std::memset(data + pixel * map_.sizes[1] * element_size, 0, view.channels * element_size);
    }
  }

  // Every floating type is NaN when all its bits are set. A box's outputs are contiguous.
  void fill_with_nan(int64_t box) const {
    const int64_t bytes = map_.sizes[1] * bins_ * size_of(pooling_.type);
    if (bytes > 0) std::memset(address(pooling_.pooled, pooling_.type, box, 0), 0xff, bytes);
  }

  const Pooling& pooling_;
  const Array& map_;
  const Table& table_;
  int type_;
  int64_t pixels_, bins_;
  std::vector<int64_t> sorted_, not_finite_;
};

}  // namespace

void pool(const Pooling& pooling) {
  pooling.boxes_are_double ? Job<double>(pooling).pool() : Job<float>(pooling).pool();
}

void spread(const Pooling& pooling) {
  pooling.boxes_are_double ? Job<double>(pooling).spread() : Job<float>(pooling).spread();
}

}  // namespace myops::detection::cpu
