#include <myops/pointwise/cuda/rows.h>

#include <bit>

namespace myops::pointwise::cuda {
namespace {

constexpr int kUsualPacks = 4;
constexpr int kMostPacks = 8;
constexpr size_t kMostUnrolledSteps = 4000;  // More would take long to compile, and spill.

// Past this many threads a team takes a few rows, which spreads the cost of its parameters. Past
// the second, a team that sums takes more, to keep the sums few.
constexpr int64_t kThreadsBeforeWalking = 1 << 15;
constexpr int64_t kMostSummingTeamThreads = 1 << 17;
constexpr int64_t kUsualRowsPerTeam = 8;

uint64_t dense_operands(const Plan& plan, int pack) {
  uint64_t dense = 0;
  for (int i = 0; i < std::min(plan.operand_count(), RowVariant::kMostDense); ++i) {
    const Operand& own = plan.operands[i];
    const auto is_whole = [&](int64_t count) { return count % pack == 0; };
    if (own.data != nullptr && !own.summed && own.strides[0] == 1 && is_whole(plan.sizes[0]) &&
        reinterpret_cast<uintptr_t>(own.data) % (size_t{1} * pack * size_of(own.type)) == 0 &&
        std::all_of(own.strides + 1, own.strides + plan.rank, is_whole)) {
      dense |= (static_cast<uint64_t>(own.type) + 1) << i * RowVariant::kBitsOfType;
    }
  }
  return dense;
}

}  // namespace

const Kernel* RowKernels::of(RowVariant variant) const {
  size_t steps = 0;
  for (const formula::Stage& stage : stages_.list) steps += stage.graph.steps().size();
  if (steps * variant.packs > kMostUnrolledSteps) return nullptr;
  return made_.withLock([&](auto& made) {
    const Kernel*& kernel = made[{variant.packs, variant.totals, variant.dense, variant.is_full}];
    if (kernel == nullptr)
      kernel = &Kernel::of(generator::source_of_rows(name_, routine_, stages_, type_, variant));
    return kernel;
  });
}

bool run_rows(Plan& plan, const RowKernels& kernels, c10::Device device) {
  const int64_t length = plan.sizes[0];
  const int64_t rows = plan.element_count() / length;
  const int pack = pack_of(BodyKind::general, size_of(plan.storage), 0);
  const int64_t packs = divide_up(length, pack);
  if (!device.is_cuda() || plan.rank > kRankOfRows || plan.operand_count() > kMaxLoopOperands ||
      packs > int64_t{kMostPacks} * kThreadsPerBlock || rows > INT32_MAX / 2) {
    return false;
  }
  const int own_packs = packs <= kWarp                                     ? 1
                        : packs <= int64_t{kUsualPacks} * kThreadsPerBlock ? kUsualPacks
                                                                           : kMostPacks;
  const auto team = static_cast<int>(std::bit_ceil<uint64_t>(divide_up(packs, own_packs)));
  uint64_t totals = 0;
  for (int r = 0; r < plan.results; ++r) {
    const Operand& result = plan.operands[plan.sources + r];
    if (result.summed && result.strides[1] == 0) totals |= uint64_t{1} << r;
  }
  const Kernel* const kernel = kernels.of(
      {own_packs, totals, dense_operands(plan, pack), length == int64_t{team} * own_packs * pack});
  if (kernel == nullptr) return false;

  int64_t steps = std::clamp<int64_t>(rows * team / kThreadsBeforeWalking, 1, kUsualRowsPerTeam);
  if (totals != 0) steps = std::max(steps, rows * team / kMostSummingTeamThreads);
  int64_t places[kRankOfRows] = {1, divide_up(plan.sizes[1], steps), 1, 1};
  std::copy(plan.sizes + 2, plan.sizes + plan.rank, places + 2);
  const int64_t teams = places[1] * places[2] * places[3];
  const PartialSums sums(plan, places, device);
  const RowGrid grid{.reciprocal = 1 / static_cast<double>(length),
                     .length = static_cast<int>(length),
                     .team = team,
                     .team_bits = std::countr_zero<unsigned>(team),
                     .teams = static_cast<uint32_t>(teams),
                     .places = Divider(places[1]),
                     .planes = Divider(places[2]),
                     .rows = static_cast<uint32_t>(plan.sizes[1]),
                     .stride = static_cast<uint32_t>(places[1]),
                     .steps = static_cast<int>(divide_up(plan.sizes[1], places[1]))};
  kernel->launch(device, divide_up(teams * team, kThreadsPerBlock), grid,
                 std::span(plan.operands, plan.operand_count()));
  sums.finish();
  return true;
}

}  // namespace myops::pointwise::cuda
