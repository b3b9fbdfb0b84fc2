// Takes each row in tiles that stay in the cache: filters up, runs the formula's loop over both
// phases at once, and filters down.
#include <myops/layers/anti_aliased/cpu.h>
#include <myops/pointwise/cpu/staging.h>
#include <myops/pointwise/cpu/tile_function.h>
#include <myops/runtime/parallel.h>

#include <span>

namespace myops::layers::anti_aliased {
namespace {

using pointwise::Operand;
using pointwise::Plan;
using pointwise::cpu::Flow;
using pointwise::cpu::PerOperand;

constexpr int64_t kWidestRegister = 16;
constexpr int64_t kPositions = 1024;  // Of each phase.
constexpr int64_t kOutputs = kPositions - kWidestRegister;
constexpr int64_t kBufferLength = 2 * kPositions + 2 * kWidestRegister;
constexpr int64_t kOutputsPerThread = 8192;

int64_t offset_of_row(const Plan& plan, const Operand& operand, int64_t row) {
  return row % plan.sizes[1] * operand.strides[1] + row / plan.sizes[1] * operand.strides[2];
}

// One thread's buffers. Positions are counted from the current tile's first output.
template <class T>
class Worker {
 public:
  Worker(const Plan& plan, pointwise::cpu::Method method, const Filters& filters, int inputs)
      : plan_(plan),
        inputs_(inputs),
        staging_(PerIsa<pointwise::cpu::Staging>::of<void>().current()),
        resampling_(resampling()),
        flows_(flows_of(plan, inputs)),
        function_(method, flows_, plan.sources),
        block_(pointwise::cpu::TileFunction<T>::block_of(method)),
        flush_(plan.is_derivative ? std::optional(true) : std::nullopt),
        memory_(c10::GetCPUAllocator()->allocate(sizeof(T) * (plan.operand_count() + 1) *
                                                 kBufferLength)),
        signal_(static_cast<T*>(memory_.get()) + plan.operand_count() * kBufferLength) {
    for (int k = 0; k < kTaps; ++k) {
      up_[k] = filters.tap<T>(/*is_up=*/true, k);
      down_[k] = filters.tap<T>(/*is_up=*/false, k);
    }
    for (int i = 0; i < plan.operand_count(); ++i) {
      buffers_.push_back(static_cast<T*>(memory_.get()) + i * kBufferLength);
      if (i < plan.sources && plan.operands[i].data == nullptr) {
        std::fill_n(buffer(i), block_, static_cast<T>(plan.operands[i].number));
      }
    }
  }

  // `sums` has a place for each result.
  void run(int64_t row, int64_t tile, double* sums) {
    const bool is_new_row = row != std::exchange(row_, row);
    start_ = -tile * kOutputs;
    end_ = plan_.sizes[0] + start_;
    outputs_ = std::min(end_, kOutputs);
    const int64_t multiple = std::max(kWidestRegister, block_ / 2);
    positions_ = divide_up(outputs_ + kHalo, multiple) * multiple;

    for (int i = 0; i < plan_.sources; ++i) {
      if (flows_[i] == Flow::native) {
        i < inputs_ ? upsample_input(i) : upsample_gradient(i);
      } else if (plan_.operands[i].data != nullptr && is_new_row) {
        staging_.gather[type(i)](buffer(i), address(i, 0), {block_, 1, 0, 0});
      }
    }
    function_({buffers_.data(), flows_.data()}, 2 * positions_);
    for (int i = plan_.sources; i < plan_.operand_count(); ++i) {
      if (flows_[i] == Flow::uniform) continue;
      // The ends of the upsampled signal already hold all that lay beyond them.
      if (plan_.is_derivative) fill_beyond_ends(phases(i), 0, 0);
      plan_.operands[i].summed ? add_up(i, sums + (i - plan_.sources)) : downsample_result(i);
    }
  }

 private:
  static const Resampling<T>& resampling() {
    const Resamplings& both = PerIsa<Resamplings>::of<void>().current();
    if constexpr (std::is_same_v<T, float>) {
      return both.for_float;
    } else {
      return both.for_double;
    }
  }

  static PerOperand<Flow> flows_of(const Plan& plan, int inputs) {
    PerOperand<Flow> flows;
    for (int i = 0; i < plan.operand_count(); ++i) {
      const bool is_parameter = i >= inputs && i < plan.sources - (plan.is_derivative ? 1 : 0);
      flows.push_back(is_parameter || plan.operands[i].data == nullptr ? Flow::uniform
                                                                       : Flow::native);
    }
    return flows;
  }

  void upsample_input(int i) {
    const Phases<T*> u = phases(i);
    resampling_.up(window(i, /*replicates=*/true), up_, positions_, shifted(u, -kPhasesBefore));
    fill_beyond_ends(u, start_ == 0 ? u.even[0] : 0, holds_end() ? u.odd[end_] : 0);
  }

  void upsample_gradient(int i) {
    const Phases<T*> u = phases(i);
    const T* gradient = window(i, /*replicates=*/false);
    resampling_.up(gradient, down_, positions_, shifted(u, -kPhasesBefore));
    if (start_ == 0) u.even[0] = gradient_of_end<false>(gradient + kHalo, down_);
    if (holds_end()) u.odd[end_] = gradient_of_end<true>(gradient + kHalo + end_ - 1, down_);
  }

  void downsample_result(int i) {
    const Phases<T*> u = phases(i);
    const bool is_direct = is_native_row(i) && outputs_ % kWidestRegister == 0;
    T* const signal = is_direct ? static_cast<T*>(address(i, 0)) : signal_;
    resampling_.down(shifted(u, -kPhasesBefore), plan_.is_derivative ? up_ : down_, outputs_,
                     signal);
    if (plan_.is_derivative && start_ == 0) signal[0] += gradient_from_beyond<false>(u, up_);
    if (plan_.is_derivative && end_ == outputs_) {
      signal[end_ - 1] += gradient_from_beyond<true>(shifted(u, end_ - 1), up_);
    }
    if (is_direct) return;
    staging_.scatter[type(i)](signal, address(i, 0),
                              {outputs_, 1, plan_.operands[i].strides[0], 0});
  }

  void add_up(int i, double* sum) {
    const int64_t own = outputs_ + (end_ == outputs_ ? 1 : 0);
    for (const T* phase : {phases(i).odd, phases(i).even}) {
      staging_.accumulate[type(i)](phase, sum, {own, 1, 0, 0});
    }
  }

  // A source from kHalo before the tile on. Beyond the row's ends it repeats them, or is zero.
  const T* window(int i, bool replicates) {
    if (is_native_row(i) && start_ < 0 && end_ >= positions_)
      return static_cast<T*>(address(i, -kHalo));
    T* const at = signal_ + kHalo;
    const int64_t first = std::max<int64_t>(start_, -kHalo);
    const int64_t end = std::min(end_, positions_);
    staging_.gather[type(i)](at + first, address(i, first),
                             {end - first, 1, plan_.operands[i].strides[0], 0});
    std::fill(signal_, at + first, replicates ? at[first] : 0);
    std::fill(at + end, at + positions_, replicates ? at[end - 1] : 0);
    return signal_;
  }

  void fill_beyond_ends(Phases<T*> u, T before, T after) {
    if (start_ == 0) {
      std::fill(u.odd - kPhasesBefore, u.odd + 1, before);
      std::fill(u.even - kPhasesBefore, u.even, before);
    }
    if (!holds_end()) return;
    std::fill(u.odd + end_ + 1, u.odd + positions_ - kPhasesBefore, after);
    std::fill(u.even + end_, u.even + positions_ - kPhasesBefore, after);
  }

  [[nodiscard]] bool holds_end() const { return end_ < positions_ - kPhasesBefore; }

  static Phases<T*> shifted(Phases<T*> u, int64_t by) { return {u.odd + by, u.even + by}; }

  // Each of these is of an operand in the current tile.
  [[nodiscard]] T* buffer(int i) const { return static_cast<T*>(buffers_[i]); }
  [[nodiscard]] Phases<T*> phases(int i) const {
    return shifted({buffer(i), buffer(i) + positions_}, kPhasesBefore);
  }
  [[nodiscard]] int type(int i) const { return static_cast<int>(plan_.operands[i].type); }
  [[nodiscard]] bool is_native_row(int i) const {
    return size_of(plan_.operands[i].type) == sizeof(T) && plan_.operands[i].strides[0] == 1;
  }
  [[nodiscard]] void* address(int i, int64_t position) const {
    const Operand& operand = plan_.operands[i];
    const int64_t offset =
        (position - start_) * operand.strides[0] + offset_of_row(plan_, operand, row_);
    return static_cast<char*>(operand.data) + offset * size_of(operand.type);
  }

  const Plan& plan_;
  int inputs_;
  const pointwise::cpu::Staging& staging_;
  const Resampling<T>& resampling_;
  PerOperand<Flow> flows_;
  pointwise::cpu::TileFunction<T> function_;
  int64_t block_;
  SubnormalResults flush_;
  c10::DataPtr memory_;
  T* signal_;
  PerOperand<void*> buffers_;
  T up_[kTaps]{}, down_[kTaps]{};
  int64_t row_ = -1;
  int64_t start_ = 0, end_ = 0;  // Of the row.
  int64_t outputs_ = 0, positions_ = 0;
};

// Each tile has sums of its own, and they are added in order. So the bits do not depend on threads.
template <class T>
void run_rows(const Plan& plan, pointwise::cpu::Method method, const Filters& filters, int inputs) {
  const int64_t tiles = divide_up(plan.sizes[0], kOutputs);
  const int64_t rows = plan.sizes[1] * plan.sizes[2];
  const std::span results(plan.operands + plan.sources, plan.results);
  const int64_t sums_per_tile = std::ranges::any_of(results, &Operand::summed) ? plan.results : 0;
  std::vector<double> sums(rows * tiles * sums_per_tile);
  const int64_t grain =
      divide_up(kOutputsPerThread, std::clamp<int64_t>(plan.sizes[0], 64, kOutputs));
  parallel_for(rows * tiles, grain, [&](int64_t first, int64_t end) {
    Worker<T> worker(plan, method, filters, inputs);
    for (int64_t i = first; i < end; ++i)
      worker.run(i / tiles, i % tiles, sums.data() + i * sums_per_tile);
  });
  for (int r = 0; r < plan.results; ++r) {
    if (!results[r].summed) continue;
    std::vector<double> totals(offset_of_row(plan, results[r], rows - 1) + 1);
    for (int64_t i = 0; i < rows * tiles; ++i) {
      totals[offset_of_row(plan, results[r], i / tiles)] += sums[i * sums_per_tile + r];
    }
    std::ranges::copy(totals, static_cast<T*>(results[r].data));
  }
}

}  // namespace

void run_on_cpu(const Plan& plan, pointwise::cpu::Method method, const Filters& filters,
                int inputs) {
  (plan.storage == ElementType::float64 ? run_rows<double> : run_rows<float>)(plan, method, filters,
                                                                              inputs);
}

}  // namespace myops::layers::anti_aliased
