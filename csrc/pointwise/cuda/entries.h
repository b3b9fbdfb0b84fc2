// The entries of a formula's CUDA table.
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

  template <class Program>
  struct Entry {
    template <class Body>
    static const char* run(const Plan& plan, const Grid& grid, void* stream) {
      return Runner::template launch<Body>({plan, grid}, divide_up(grid.threads, kThreadsPerBlock),
                                           stream);
    }

    static const char* launch(const Plan& plan, const Grid& grid, void* stream) {
      return visit_type(plan.storage, [&]<class Stored>(Stored /*type*/) {
        if constexpr (!std::is_same_v<Stored, double>) {
          if (grid.body == BodyKind::by_rows) {
            return run<DenseBody<Program, Stored, false>>(plan, grid, stream);
          }
          if constexpr (Program::kArguments > Program::Facts::kInputs) {
            if (grid.body == BodyKind::by_columns) {
              return run<DenseBody<Program, Stored, true>>(plan, grid, stream);
            }
          }
        }
        return run<GeneralBody<Program, ComputeOf<Stored>>>(plan, grid, stream);
      });
    }

    static constexpr Launchers make() {
      return {launch, add_up, Program::Facts::kInputs, Program::kArguments};
    }
  };
};

}  // namespace myops::pointwise::cuda
