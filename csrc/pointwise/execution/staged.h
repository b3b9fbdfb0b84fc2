// A routine that looks along axes, as the stages that compute it.
#pragma once

#include <myops/formula/stages.h>
#include <myops/pointwise/cuda/rows.h>
#include <myops/pointwise/execution/job.h>

#include <deque>

namespace myops::pointwise {

// For calls of certain types, in which certain arguments have one value for each row.
struct StagedRoutine {
  // With `may_use_loops`, these may be the stages of a compiled routine that has more results.
  StagedRoutine(const Routine& routine, formula::Types types, uint64_t invariant,
                bool may_use_loops);

  struct Part {
    const formula::Stage& stage;
    std::vector<bool> is_wanted;  // For each result.
    Specialization specialized;
  };

  std::vector<int> results;  // Which output each of the routine's results is.
  int outputs = 0;
  std::unique_ptr<const formula::Stages> stages;
  std::deque<Part> parts;  // The stages that have a wanted result.
  std::unique_ptr<const cuda::RowKernels> row_kernels;
};

// What `run_fused` does for such a routine.
void run_stages(const Pass& pass, const Layout<int64_t>& layout, const Tensors& results,
                c10::Device device, bool on_cuda);

}  // namespace myops::pointwise
