#include <myops/pointwise/cpu/sums.h>
#include <myops/runtime/parallel.h>

#include <algorithm>
#include <array>

namespace myops::pointwise::cpu {
namespace {

constexpr int64_t kElementsPerChunk = 16384;
constexpr int64_t kMostChunks = 64;
constexpr int64_t kFewChunks = 4;
constexpr int64_t kElementsPerSum = 32;
constexpr int64_t kBlock = 1024;

}  // namespace

PartialSums::PartialSums(const Plan& plan, const TileGrid& tiling) : plan_(plan), tiling_(tiling) {
  const int64_t elements = plan.element_count();
  int64_t chunks = std::min({divide_up(elements, kElementsPerChunk), kMostChunks, tiling.count});
  // With a large parameter, many chunks would spend their time clearing and adding up sums.
  while (divide_into(chunks) > elements / kElementsPerSum && chunks >= 2 * kFewChunks) chunks /= 2;
}

// Returns how many sums that takes.
int64_t PartialSums::divide_into(int64_t chunks) {
  chunks_ = chunks;
  windows_.assign(chunks * plan_.results, {});
  int64_t total = 0;
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    for (int r = 0; r < plan_.results; ++r) {
      const Operand& result = plan_.operands[plan_.sources + r];
      if (!result.summed) continue;
      Window& window = windows_[chunk * plan_.results + r];
      window = reach(result, first_tile(chunk), first_tile(chunk + 1) - 1);
      total += window.end - window.begin;
    }
  }
  return total;
}

// Inside the outermost axis on which the two tiles differ, any index may occur.
Window PartialSums::reach(const Operand& result, int64_t first, int64_t last) const {
  int64_t low[kMaxRank];
  int64_t high[kMaxRank];
  tiling_.locate(first, low);
  tiling_.locate(last, high);
  Window window{0, 1, {}};
  bool parted = false;
  for (int axis = plan_.rank - 1; axis >= 0; --axis) {
    const int64_t size = plan_.sizes[axis];
    const int64_t end = parted ? size : std::min(size, high[axis] + tiling_.extent[axis]);
    window.begin += (parted ? 0 : low[axis]) * result.strides[axis];
    window.end += (end - 1) * result.strides[axis];
    parted = parted || low[axis] != high[axis];
  }
  return window;
}

Window* PartialSums::open(int64_t chunk) {
  Window* windows = &windows_[chunk * plan_.results];
  for (int r = 0; r < plan_.results; ++r) windows[r].sums.resize(windows[r].end - windows[r].begin);
  return windows;
}

void PartialSums::finish() const {
  for (int r = 0; r < plan_.results; ++r) {
    const Operand& result = plan_.operands[plan_.sources + r];
    if (!result.summed) continue;
    const int64_t length = reach(result, 0, tiling_.count - 1).end;
    parallel_for(length, 8 * kBlock, [&](int64_t first, int64_t last) {
      std::array<double, kBlock> totals;
      for (int64_t begin = first; begin < last; begin += kBlock) {
        const int64_t end = std::min(last, begin + kBlock);
        std::fill_n(totals.begin(), end - begin, 0);
        for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
          const Window& window = windows_[chunk * plan_.results + r];
          for (int64_t i = std::max(begin, window.begin); i < std::min(end, window.end); ++i) {
            totals[i - begin] += window.sums[i - window.begin];
          }
        }
        for (int64_t i = 0; result.number != 1 && i < end - begin; ++i) totals[i] /= result.number;
        if (result.type == ElementType::float64) {
          std::copy_n(totals.begin(), end - begin, static_cast<double*>(result.data) + begin);
        } else {
          std::copy_n(totals.begin(), end - begin, static_cast<float*>(result.data) + begin);
        }
      }
    });
  }
}

}  // namespace myops::pointwise::cpu
