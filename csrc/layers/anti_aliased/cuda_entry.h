// A formula's whole CUDA table: its pointwise kernels, and its anti-aliased ones.
#pragma once

#include <myops/layers/anti_aliased/cuda_body.h>
#include <myops/pointwise/cuda/entries.h>

namespace myops::layers::anti_aliased {

inline constexpr int kMostFusedInputs = 3;  // More would not fit in shared memory.

template <class Program, class Runner>
const char* launch(const pointwise::Plan& plan, const Filters& filters, void* stream) {
  const auto run = [&]<class T>(T /*type*/) {
    const int64_t tiles = divide_up(plan.sizes[0], outputs_per_block(sizeof(T)));
    return Runner::template launch<CudaBody<Program, T>>(
        {plan, filters}, tiles * plan.sizes[1] * plan.sizes[2], stream);
  };
  return plan.storage == ElementType::float64 ? run(double{}) : run(float{});
}

template <class Formula, class Runner>
inline constexpr Launchers kLaunchers{
    launch<pointwise::Program<Formula, pointwise::LoopKind::value>, Runner>,
    launch<pointwise::Program<Formula, pointwise::LoopKind::all_gradients>, Runner>};

template <class Formula, class Runner>
constexpr pointwise::cuda::Table cuda_table_of() {
  using namespace pointwise;
  auto table = tabulate<Formula, cuda::Table, cuda::Entries<Runner>::template Entry>();
  if constexpr (Traits<Formula>::has(LoopKind::input_gradients) &&
                Traits<Formula>::kInputs <= kMostFusedInputs) {
    table.anti_aliased = &kLaunchers<Formula, Runner>;
  }
  return table;
}

}  // namespace myops::layers::anti_aliased
