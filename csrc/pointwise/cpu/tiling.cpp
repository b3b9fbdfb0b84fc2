#include <myops/pointwise/cpu/tiling.h>

#include <algorithm>
#include <bit>
#include <numeric>

namespace myops::pointwise::cpu {
namespace {

constexpr int64_t kShortRow = 512;
constexpr int64_t kUnstagedTile = 8192;
constexpr int64_t kLongestStagedTile = 2048;
constexpr int64_t kShortestStagedTile = kMaxStep;
constexpr int64_t kStagingBytes = 24 * 1024;  // Most of a first-level cache.

Access choose_access(const Plan& plan, int position, bool several_rows) {
  const Operand& operand = plan.operands[position];
  if (operand.data == nullptr) return Access::uniform;
  const auto has_stride = [&](int64_t stride) {
    return operand.strides[0] == stride &&
           (!several_rows || operand.strides[1] == stride * plan.sizes[0]);
  };
  if (position < plan.sources && has_stride(0)) return Access::uniform;
  const bool ready = !operand.summed && operand.type == compute_type(plan.storage);
  return ready && has_stride(1) ? Access::direct : Access::staged;
}

}  // namespace

Tiling::Tiling(const Plan& plan, int step) : rank(plan.rank) {
  const int64_t columns = plan.sizes[0];
  const bool several_rows = columns < kShortRow && plan.sizes[1] > 1;
  int64_t staged_bytes = 0;
  for (int i = 0; i < plan.operand_count(); ++i) {
    access.push_back(choose_access(plan, i, several_rows));
    if (access[i] == Access::staged) staged_bytes += size_of(compute_type(plan.storage));
  }
  int64_t length = kUnstagedTile;
  if (staged_bytes > 0) {
    const auto fitting = std::bit_floor(static_cast<uint64_t>(kStagingBytes / staged_bytes));
    length = std::clamp(static_cast<int64_t>(fitting), kShortestStagedTile, kLongestStagedTile);
  }
  buffer_length = length + kMaxStep;

  std::fill_n(extent, rank, 1);
  std::copy_n(plan.sizes, rank, counts);
  extent[0] = std::min(columns, length);
  if (several_rows) {
    // A whole number of steps in a tile spares it a tail.
    const int64_t rows = length / extent[0];
    const int64_t period = step / std::gcd(columns, int64_t{step});
    extent[1] = rows >= period ? rows - rows % period : rows;
  }
  for (int axis = 0; axis < 2; ++axis) {
    counts[axis] = plan.sizes[axis] <= extent[axis] ? 1 : divide_up(plan.sizes[axis], extent[axis]);
  }
  for (int axis = 0; axis < rank; ++axis) count *= counts[axis];
}

void Tiling::locate(int64_t tile, int64_t* index) const {
  std::fill_n(index, rank, 0);
  for (int axis = 0; tile > 0; ++axis) {
    index[axis] = tile % counts[axis] * extent[axis];
    tile /= counts[axis];
  }
}

}  // namespace myops::pointwise::cpu
