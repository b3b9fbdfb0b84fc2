#include <myops/pointwise/cuda/run.h>

#include <algorithm>

namespace myops::pointwise::cuda {
namespace {

// Enough to fill a large card. Past this many threads, each takes a few steps, which spreads the
// cost of finding its place. Past the second, a thread that sums takes more, to keep the sums few.
constexpr int64_t kFillingThreads = 1 << 17;
constexpr int64_t kMostSummingThreads = 1 << 18;
constexpr int64_t kElementsPerThread = 32;
constexpr int64_t kMostDenseIndex = INT32_MAX / 2;

class Arrangement {
 public:
  Arrangement(const Plan& plan, Roles roles) : plan_(plan), roles_(roles) {}

  [[nodiscard]] BodyKind body() const {
    BodyKind body = BodyKind::by_rows;
    for (int i = 0; i < plan_.sources; ++i) {
      if (is_parameter(i) && plan_.operands[i].strides[0] != 0) body = BodyKind::by_columns;
    }
    const int pack = pack_of(body, size_of(plan_.storage), plan_.operand_count());
    bool fits = plan_.storage != ElementType::float64 && plan_.rank <= kDenseRank &&
                plan_.operand_count() <= kMaxLoopOperands && plan_.sizes[0] % pack == 0 &&
                plan_.element_count() / pack <= kMostDenseIndex;
    for (int i = 0; fits && i < plan_.operand_count(); ++i) {
      const Operand& operand = plan_.operands[i];
      if (operand.data == nullptr) {
        fits = i >= plan_.sources || is_parameter(i);
      } else if (is_parameter(i)) {
        fits = reach_of(operand) <= kMostDenseIndex;
      } else if (roles_.is_parameter(i)) {
        fits = operand.summed && operand.strides[0] <= (body == BodyKind::by_columns ? 1 : 0) &&
               plan_.element_count() <= kMostDenseIndex;
      } else {
        fits = is_stream(i, body, pack);
      }
    }
    return fits ? body : BodyKind::general;
  }

  // The longest axis that a thread may walk along, or -1.
  [[nodiscard]] int axis_to_walk(BodyKind body, const int64_t* lengths) const {
    int chosen = -1;
    for (int axis = 0; axis < plan_.rank; ++axis) {
      bool may_walk = true;
      for (int i = 0; i < plan_.operand_count(); ++i) {
        const bool is_held =
            plan_.operands[i].summed || (body != BodyKind::general && is_parameter(i));
        may_walk = may_walk && (!is_held || plan_.operands[i].strides[axis] == 0);
      }
      const auto steps = [&](int a) { return a == 0 ? lengths[a] / kWarp : lengths[a]; };
      if (may_walk && (chosen < 0 || steps(axis) > steps(chosen))) chosen = axis;
    }
    return chosen;
  }

 private:
  [[nodiscard]] bool is_parameter(int i) const {
    return i < plan_.sources && roles_.is_parameter(i);
  }

  [[nodiscard]] int64_t reach_of(const Operand& operand) const {
    int64_t reach = 0;
    for (int axis = 0; axis < plan_.rank; ++axis)
      reach += plan_.sizes[axis] * operand.strides[axis];
    return reach;
  }

  [[nodiscard]] bool is_stream(int i, BodyKind body, int pack) const {
    const Operand& operand = plan_.operands[i];
    const int first = i < plan_.sources ? 0 : plan_.sources;
    const bool may_interleave =
        roles_.may_interleave(first) && body == BodyKind::by_rows && i < first + 2;
    const int order = may_interleave ? interleaving(plan_, first) : 0;
    const void* start = order == 0 ? operand.data : plan_.operands[first + (order < 0)].data;
    return operand.type == plan_.storage && !operand.summed &&
           (order != 0 || operand.strides[0] == 1) &&
           reinterpret_cast<uintptr_t>(start) % (int64_t{pack} * size_of(operand.type)) == 0 &&
           operand.strides[1] % pack == 0 && (plan_.rank < 3 || operand.strides[2] % pack == 0) &&
           reach_of(operand) / pack <= kMostDenseIndex;
  }

  const Plan& plan_;
  Roles roles_;
};

}  // namespace

Grid arrange(const Plan& plan, Roles roles) {
  const Arrangement arrangement(plan, roles);
  Grid grid{arrangement.body(), 0, {}, {}, 1, false};
  const int pack = pack_of(grid.body, size_of(plan.storage), plan.operand_count());
  std::copy_n(plan.sizes, plan.rank, grid.sizes);
  std::copy_n(plan.sizes, plan.rank, grid.places);
  grid.places[0] = divide_up(plan.sizes[0], pack);
  const int64_t packs = plan.element_count() / plan.sizes[0] * grid.places[0];

  bool sums = false;
  for (int r = 0; r < plan.results; ++r) {
    const Operand& result = plan.operands[plan.sources + r];
    if (!result.summed) continue;
    sums = true;
    grid.by_warp = grid.by_warp || (result.strides[0] == 0 && grid.places[0] >= kWarp);
  }

  const int64_t columns = grid.places[0];
  if (const int axis = arrangement.axis_to_walk(grid.body, grid.places); axis >= 0) {
    int64_t steps = std::clamp<int64_t>(packs / kFillingThreads * 2, 1, kElementsPerThread / pack);
    if (sums) steps = std::max(steps, packs / kMostSummingThreads);
    grid.walked = axis;
    grid.places[axis] = divide_up(grid.places[axis], steps);
  }
  if (grid.by_warp || grid.places[0] < columns) {
    grid.places[0] = divide_up(grid.places[0], kWarp) * kWarp;
    if (!grid.by_warp) grid.places[0] = std::min(grid.places[0], columns);
  }
  for (int axis = 0; axis < plan.rank; ++axis) grid.threads *= grid.places[axis];
  return grid;
}

}  // namespace myops::pointwise::cuda
