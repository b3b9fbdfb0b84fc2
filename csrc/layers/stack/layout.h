// Where a block's rows lie, and what all blocks share. It follows from the shapes alone, so the
// bits do not depend on the number of threads.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <myops/layers/stack/cpu.h>
#include <myops/layers/stack/products.h>

#include <algorithm>
#include <bit>

namespace myops::layers::stack {

inline int64_t round_up(int64_t count, int64_t unit) { return divide_up(count, unit) * unit; }

template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t length = 0)
      : memory_(c10::GetCPUAllocator()->allocate(length * sizeof(T))) {}
  [[nodiscard]] T* get() const { return static_cast<T*>(memory_.get()); }

 private:
  c10::DataPtr memory_;
};

// A place with rows has a *plane* of [points, width] for each row.
struct Layout {
  explicit Layout(const Network& given)
      : network(given), arguments(static_cast<int>(given.places.size() - given.steps.size())) {
    constexpr int64_t kBytesOfPlace = 48 << 10;
    constexpr int64_t kRowsForEachWeight = 56;  // Fewer do not repay reading a large weight.
    for (const Place& place : network.places) {
      if (place.has_rows) widest = std::max(widest, place.width);
    }
    const int64_t fitting = kBytesOfPlace / (network.rows * widest * size_of(network.type));
    const int64_t most = std::min(8 * kTileRows, round_up(divide_up(network.points, 4), kTileRows));
    const int64_t least = round_up(kRowsForEachWeight / network.rows + 1, kTileRows);
    points = std::min(most, std::max(least, fitting / kTileRows * kTileRows));
    blocks = divide_up(network.points, points);
    for (int place = 0; place < std::ssize(network.places); ++place) {
      int64_t& length = is_kept(place) ? kept_length : own_length;
      offsets.push_back(length);
      if (network.places[place].has_rows) length += network.rows * plane(width(place));
    }
  }

  // Loops work in whole blocks. The odd length also spreads the planes over the cache's sets.
  [[nodiscard]] int64_t plane(int64_t width) const {
    return round_up(points * width, pointwise::cpu::kMaxBlock) + 2 * kSlack;
  }
  [[nodiscard]] int64_t width(int place) const { return network.places[place].width; }
  [[nodiscard]] int last() const { return static_cast<int>(network.places.size()) - 1; }
  [[nodiscard]] bool is_kept(int place) const {
    return place >= arguments && place < last() && network.steps[place - arguments].is_linear();
  }

  // The blocks are cut into chunks, each with that many sums for the parameters' gradients.
  [[nodiscard]] int64_t chunks(int64_t sums) const {
    const int64_t most = std::clamp<int64_t>((4 << 20) / (sums + 1), 8, 32);
    return static_cast<int64_t>(
        std::bit_floor<uint64_t>(std::clamp<int64_t>(blocks / 4, blocks > 1 ? 2 : 1, most)));
  }

  const Network& network;
  int arguments;
  int64_t widest = 1;
  int64_t points;  // Of a full block.
  int64_t blocks;
  std::vector<int64_t> offsets;  // In a block's kept memory, or else in a thread's own.
  int64_t kept_length = 0, own_length = 0;
};

}  // namespace myops::layers::stack
