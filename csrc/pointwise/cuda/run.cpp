#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/sum.h>
#include <c10/core/DeviceGuard.h>
#include <myops/pointwise/cuda/run.h>
#include <myops/runtime/tensors.h>

#include <algorithm>
#include <span>

namespace myops::pointwise::cuda {
namespace {

// Enough to fill a large card. It is fixed, so that sums do not depend on the card.
constexpr int64_t kSummingThreads = 1 << 17;

std::span<Operand> results_of(Plan& plan) {
  return {plan.operands + plan.sources, static_cast<size_t>(plan.results)};
}

bool can_walk(Plan& plan, int axis) {
  const auto results = results_of(plan);
  return std::ranges::any_of(results, &Operand::summed) &&
         std::ranges::none_of(results, [&](auto& r) { return r.summed && r.strides[axis] != 0; });
}

void swap_axes(Plan& plan, int a, int b) {
  std::swap(plan.sizes[a], plan.sizes[b]);
  for (Operand& operand : std::span(plan.operands, plan.operand_count())) {
    std::swap(operand.strides[a], operand.strides[b]);
  }
}

// Also moves the plan's kept axes to the front.
Grid arrange(Plan& plan, int pack) {
  Grid grid{1, divide_up(plan.sizes[0], pack), 1, 1, 1};
  for (int axis = 1; axis < plan.rank; ++axis) {
    if (can_walk(plan, axis)) {
      grid.walked *= plan.sizes[axis];
    } else {
      grid.kept *= plan.sizes[axis];
      swap_axes(plan, axis, grid.kept_end++);
    }
  }
  if (can_walk(plan, 0)) {
    constexpr int64_t kWarp = 32;
    grid.columns = std::min(grid.columns, divide_up(kSummingThreads, grid.kept * kWarp) * kWarp);
  }
  grid.splits = std::min(grid.walked, divide_up(kSummingThreads, grid.columns * grid.kept));
  return grid;
}

// The second pass: adds up the threads' partial sums, in an order that ATen keeps fixed.
void finish(const Plan& plan, const Grid& grid, const Operand& result, const at::Tensor& partial) {
  at::DimVector sizes{grid.splits};
  at::DimVector summed_axes{0};
  at::DimVector result_sizes;
  at::DimVector result_strides;
  for (int axis = grid.kept_end - 1; axis >= 0; --axis) {
    if (result.strides[axis] == 0) {
      summed_axes.push_back(std::ssize(sizes));
    } else {
      result_sizes.push_back(plan.sizes[axis]);
      result_strides.push_back(result.strides[axis]);
    }
    sizes.push_back(axis == 0 ? -1 : plan.sizes[axis]);
  }
  at::Tensor terms = partial.view(sizes);
  if (result.strides[0] != 0) terms = terms.narrow(-1, 0, plan.sizes[0]);
  at::Tensor total = at::for_blob(result.data, result_sizes)
                         .strides(result_strides)
                         .options(partial.options())
                         .target_device(partial.device())
                         .make_tensor();
  at::sum_out(total, terms, summed_axes);
}

}  // namespace

void run(Plan& plan, const Launchers& launchers, c10::Device device) {
  const c10::DeviceGuard guard(device);
  const Launcher& launcher = plan.storage == ElementType::float32   ? launchers.for_float
                             : plan.storage == ElementType::float64 ? launchers.for_double
                                                                    : launchers.for_16_bits;
  const Grid grid = arrange(plan, launcher.pack);

  c10::SmallVector<std::pair<Operand, at::Tensor>, 4> sums;
  for (Operand& result : results_of(plan)) {
    if (!result.summed) continue;
    const auto options = at::TensorOptions(device).dtype(scalar_type_of(result.type));
    const int per_thread = result.strides[0] == 0 ? 1 : launcher.pack;
    sums.emplace_back(result, at::empty({grid.threads() * per_thread}, options));
    result.data = sums.back().second.data_ptr();
  }
  check_launch(launcher.launch(plan, grid, current_stream(device)));
  for (const auto& [result, partial] : sums) finish(plan, grid, result, partial);
}

}  // namespace myops::pointwise::cuda
