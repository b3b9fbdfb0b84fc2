// Adds an anti-aliased kernel to those of a routine, if the layer has a use for one.
#pragma once

#include <myops/layers/anti_aliased/cuda_body.h>

namespace myops::layers::anti_aliased {

inline constexpr int kMostFusedInputs = 3;  // More would not fit in shared memory.

template <class Routine, class Runner>
const char* launch(const pointwise::Plan& plan, const Filters& filters, void* stream) {
  return visit_type(plan.storage, [&]<class Stored>(Stored /*type*/) {
    using T = ComputeOf<Stored>;
    const int64_t tiles = divide_up(plan.sizes[0], outputs_per_block(sizeof(T)));
    return Runner::template launch<CudaBody<pointwise::CodeFor<Routine, Stored>, T>>(
        {plan, filters}, tiles * plan.sizes[1] * plan.sizes[2], stream);
  });
}

template <class Routine, class Runner>
bool attach_to([[maybe_unused]] const pointwise::cuda::Launchers* launchers) {
  using Code = typename Routine::ForFloat32;
  constexpr std::string_view kLineage = Routine::kLineage;
  constexpr bool kIsValue = kLineage.empty() && Code::kResults == 1;
  constexpr bool kIsWholeBackward = Code::kIsBackward && kLineage.find('/') == kLineage.npos &&
                                    Code::kResults == Code::kSources - 1;
  if constexpr ((kIsValue || kIsWholeBackward) && Code::kInputs <= kMostFusedInputs) {
    attach(launchers, launch<Routine, Runner>);
  }
  return true;
}

}  // namespace myops::layers::anti_aliased
