#include <myops/pointwise/cpu/tiling.h>

#include <algorithm>
#include <bit>
#include <numeric>

namespace myops::pointwise::cpu {
namespace {

constexpr int64_t kShortRow = 512;
constexpr int64_t kShortPlane = 128;
constexpr int64_t kTinyRow = 8;
constexpr int64_t kUnstagedTile = 16384;
constexpr int64_t kLongestStagedTile = 2048;
constexpr int64_t kShortestStagedTile = kMaxBlock;
constexpr int64_t kStagingBytes = 24 * 1024;  // Most of a first-level cache.

Flow flow_of(Access access, ElementType type) {
  if (access == Access::uniform) return Flow::uniform;
  if (access == Access::summed) return Flow::summed;
  if (access != Access::direct || size_of(type) > 2) return Flow::native;
  return type == ElementType::float16 ? Flow::float16 : Flow::bfloat16;
}

// AMD's processors follow an unbroken stream better without help.
int64_t usual_prefetch_distance() {
#ifdef __x86_64__
  if (__builtin_cpu_is("amd")) return 0;
#endif
  return kPrefetchBytes;
}

// What follows a row with a gap after it is the next row. A little more keeps the two out of one
// set of the cache.
int64_t prefetch_distance(const Plan& plan, const Operand& operand) {
  const int64_t size = size_of(operand.type);
  const bool jumps = operand.strides[1] > plan.sizes[0] * operand.strides[0] &&
                     plan.sizes[0] * size <= 8 * kPrefetchBytes;
  return jumps ? operand.strides[1] * size + kPrefetchBytes / 4 : usual_prefetch_distance();
}

}  // namespace

Tiling::Tiling(const Plan& plan, int block, const Loop* loop) {
  rank = plan.rank;
  while (whole_axes + 1 < rank && plan.sizes[whole_axes + 1] > 1 &&
         row_length * plan.sizes[whole_axes] < (whole_axes == 0 ? kShortRow : kShortPlane)) {
    row_length *= plan.sizes[whole_axes++];
  }
  choose_access(plan, loop);

  int64_t staged_bytes = 0;
  for (int i = 0; i < plan.operand_count(); ++i) {
    flows.push_back(flow_of(access[i], plan.operands[i].type));
    ahead.push_back(access[i] == Access::direct && whole_axes == 0
                        ? prefetch_distance(plan, plan.operands[i])
                        : usual_prefetch_distance());
    if (is_buffered(access[i])) staged_bytes += size_of(compute_type(plan.storage));
    if (access[i] == Access::listed) staged_bytes += sizeof(int64_t);
  }
  int64_t length = kUnstagedTile;
  if (staged_bytes > 0) {
    const auto fitting = std::bit_floor(static_cast<uint64_t>(kStagingBytes / staged_bytes));
    length = std::clamp(static_cast<int64_t>(fitting), kShortestStagedTile, kLongestStagedTile);
  }
  length = std::max(length, row_length);
  buffer_length = divide_up(length, kMaxBlock) * kMaxBlock + kMaxBlock;

  // A whole number of blocks in a tile spares it a tail.
  const int64_t rows = length / row_length;
  const int64_t period = block / std::gcd(row_length, int64_t{block});
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t most = axis > whole_axes ? 1 : rows >= period ? rows - rows % period : rows;
    extent[axis] = axis < whole_axes ? plan.sizes[axis] : std::min(plan.sizes[axis], most);
    counts[axis] = extent[axis] == plan.sizes[axis] ? 1 : divide_up(plan.sizes[axis], extent[axis]);
    count *= counts[axis];
  }
  if (std::ranges::count(access, Access::listed) > 0) list_offsets(plan);
}

// Whether a tile's elements lie that far apart, one after another.
bool Tiling::runs_with_stride(const Plan& plan, const Operand& operand, int64_t stride) const {
  for (int axis = 0; axis <= whole_axes; stride *= plan.sizes[axis++]) {
    if (operand.strides[axis] != stride) return false;
  }
  return true;
}

void Tiling::choose_access(const Plan& plan, const Loop* loop) {
  const bool is_tuned = loop != nullptr && loop->uniform != nullptr;
  bool has_uniform_parameters = is_tuned;
  for (int i = 0; i < plan.operand_count(); ++i) {
    const Operand& operand = plan.operands[i];
    const bool is_source = i < plan.sources;
    const bool of_parameter = is_tuned && loop->roles.is_parameter(i);
    const bool has_one_place = runs_with_stride(plan, operand, 0);
    const bool is_readable =
        operand.type == compute_type(plan.storage) || (is_tuned && !of_parameter);
    if (operand.data == nullptr || (is_source && has_one_place)) {
      access.push_back(Access::uniform);
      continue;
    }
    if (is_source && of_parameter) has_uniform_parameters = false;
    if (operand.summed && has_one_place && of_parameter && has_uniform_parameters) {
      access.push_back(Access::summed);
    } else if (!operand.summed && is_readable && runs_with_stride(plan, operand, 1)) {
      access.push_back(Access::direct);
    } else if (whole_axes > 1 || (whole_axes == 1 && row_length < kTinyRow &&
                                  operand.strides[0] > (is_source ? 1 : 0) &&
                                  !runs_with_stride(plan, operand, operand.strides[0]))) {
      access.push_back(Access::listed);
    } else {
      access.push_back(Access::staged);
    }
  }
  for (const int side : {0, 1}) {
    const int first = side * plan.sources;
    const int order = interleaving(plan, first);
    if (order == 0 || access[first] != Access::staged || access[first + 1] != Access::staged)
      continue;
    orders[side] = order;
    const bool is_direct = is_tuned && loop->roles.may_interleave(first) &&
                           runs_with_stride(plan, plan.operands[first], 2);
    access[first] = access[first + 1] = is_direct ? Access::direct : Access::paired;
  }
}

void Tiling::list_offsets(const Plan& plan) {
  offsets.resize(plan.operand_count());
  for (int i = 0; i < plan.operand_count(); ++i) {
    if (access[i] != Access::listed) continue;
    std::vector<int64_t>& list = offsets[i];
    list.resize(row_length * extent[whole_axes]);
    int64_t done = 1;
    for (int axis = 0; axis <= whole_axes; done *= extent[axis++]) {
      for (int64_t at = done; at < done * extent[axis]; ++at) {
        list[at] = list[at - done] + plan.operands[i].strides[axis];
      }
    }
  }
}

void TileGrid::locate(int64_t tile, int64_t* index) const {
  std::fill_n(index, rank, 0);
  for (int axis = 0; tile > 0; ++axis) {
    index[axis] = tile % counts[axis] * extent[axis];
    tile /= counts[axis];
  }
}

}  // namespace myops::pointwise::cpu
