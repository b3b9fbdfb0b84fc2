#include <c10/core/DeviceGuard.h>
#include <myops/pointwise/cuda/grid.h>
#include <myops/pointwise/cuda/partial_sums.h>
#include <myops/pointwise/cuda/run.h>
#include <myops/runtime/tensors.h>
#include <myops/runtime/threads.h>

namespace myops::pointwise::cuda {

void run(Plan& plan, const Launchers& launchers, c10::Device device) {
  const c10::DeviceGuard guard(device);
  const Grid grid = arrange(plan, launchers);
  int64_t places[kMaxRank];
  std::copy_n(grid.places, plan.rank, places);
  if (grid.by_warp) places[0] /= kWarp;
  const PartialSums sums(plan, places, device);
  check_launch(launchers.launch(plan, grid, current_stream(device)));
  sums.finish(launchers);
}

}  // namespace myops::pointwise::cuda
