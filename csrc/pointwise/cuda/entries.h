// A routine's Launchers.
#pragma once

#include <myops/pointwise/cuda/body.h>
#include <myops/pointwise/cuda/dense_body.h>
#include <myops/pointwise/cuda/sum_body.h>

namespace myops::pointwise::cuda {

// `Runner::launch<Body>` runs a body's threads, on a GPU or on the host.
template <class Runner>
struct Entries {
  static const char* add_up(const Sums& sums, ElementType storage, void* stream) {
    const int64_t blocks = sums.matrices[sums.count - 1].end_block;
    if (storage == ElementType::float64)
      return Runner::template launch<SumBody<double>>(sums, blocks, stream);
    return Runner::template launch<SumBody<float>>(sums, blocks, stream);
  }

  template <class Body>
  static const char* run(const Plan& plan, const Grid& grid, void* stream) {
    return Runner::template launch<Body>({plan, grid}, divide_up(grid.threads, kThreadsPerBlock),
                                         stream);
  }

  template <class Routine>
  static const char* launch(const Plan& plan, const Grid& grid, void* stream) {
    return visit_type(plan.storage, [&]<class Stored>(Stored /*type*/) {
      using Code = CodeFor<Routine, Stored>;
      if constexpr (!std::is_same_v<Stored, double>) {
        if (grid.body == BodyKind::by_rows)
          return run<DenseBody<Code, Stored, false>>(plan, grid, stream);
        if constexpr (Code::kHasParameters) {
          if (grid.body == BodyKind::by_columns)
            return run<DenseBody<Code, Stored, true>>(plan, grid, stream);
        }
      }
      return run<GeneralBody<Code, ComputeOf<Stored>>>(plan, grid, stream);
    });
  }

  template <class Routine>
  static constexpr Launchers of() {
    return {launch<Routine>, add_up, Routine::ForFloat32::roles()};
  }
};

}  // namespace myops::pointwise::cuda
