#include <myops/pointwise/cuda/run.h>

namespace myops::pointwise::cuda {
namespace {

// A launch holds 32 KiB of arguments, and compiling more steps would take many minutes.
constexpr int kMostOperands = 300;
constexpr size_t kMostSteps = 20'000;

void launch_dense(const Plan& plan, const Grid& grid, const Kernels& kernels, c10::Device device) {
  const int pack = pack_of(grid.body, size_of(plan.storage), plan.operand_count());
  const auto count = [](int64_t number) { return static_cast<uint32_t>(number); };
  const uint32_t packs = count(plan.sizes[0] / pack);
  DenseGrid dense{.threads = count(grid.threads),
                  .columns = Divider(grid.places[0]),
                  .rows = Divider(grid.places[1]),
                  .packs = packs,
                  .walked = grid.walked,
                  .length = grid.walked == 0 ? packs : count(plan.sizes[grid.walked]),
                  .stride = count(grid.places[grid.walked]),
                  .by_warp = grid.by_warp,
                  .orders = {}};
  DenseOperand operands[kMaxLoopOperands];
  for (int i = 0; i < plan.operand_count(); ++i) {
    const Operand& given = plan.operands[i];
    operands[i] = {given.data,
                   {},
                   0,
                   static_cast<float>(given.number),
                   given.type == ElementType::float32,
                   given.keeps_columns};
    for (int axis = 0; axis < plan.rank; ++axis) {
      const bool is_in_packs = axis > 0 && !kernels.roles().is_parameter(i);
      operands[i].strides[axis] = count(given.strides[axis] / (is_in_packs ? pack : 1));
    }
    operands[i].step = operands[i].strides[grid.walked] * dense.stride;
  }
  const bool by_rows = grid.body == BodyKind::by_rows;
  for (const int side : {0, 1}) {
    const int first = side * plan.sources;
    if (by_rows && kernels.roles().may_interleave(first))
      dense.orders[side] = interleaving(plan, first);
    if (dense.orders[side] == 0) continue;
    auto* const start = static_cast<char*>(plan.operands[first + (dense.orders[side] < 0)].data);
    operands[first].data = start;
    operands[first + 1].data = start + int64_t{pack} * size_of(plan.storage);
  }
  kernels.of(by_rows ? generator::kRowsBody : generator::kColumnsBody)
      .launch(device, divide_up(grid.threads, kThreadsPerBlock), dense,
              std::span(operands, plan.operand_count()));
}

}  // namespace

const Kernel& Kernels::of(const generator::Body& body) const {
  if (roles().sources + roles().results > kMostOperands ||
      code_.graph.steps().size() > kMostSteps) {
    throw myops::cuda::Unavailable(c10::str("a CUDA kernel may have at most ", kMostOperands,
                                            " operands and ", kMostSteps, " steps"));
  }
  return *made_.withLock([&](auto& made) {
    const Kernel*& kernel = made[&body];
    return kernel != nullptr ? kernel : kernel = &Kernel::of(source_of(body, code_), image_);
  });
}

void run(Plan& plan, const Kernels& kernels, c10::Device device) {
  const Grid grid = arrange(plan, kernels.roles());
  int64_t places[kMaxRank];
  std::copy_n(grid.places, plan.rank, places);
  if (grid.by_warp) places[0] /= kWarp;
  const PartialSums sums(plan, places, device);
  if (grid.body != BodyKind::general) {
    launch_dense(plan, grid, kernels, device);
  } else {
    kernels.of(generator::kGeneralBody)
        .launch(device, divide_up(grid.threads, kThreadsPerBlock), grid,
                std::span(plan.operands, plan.operand_count()));
  }
  sums.finish();
}

}  // namespace myops::pointwise::cuda
