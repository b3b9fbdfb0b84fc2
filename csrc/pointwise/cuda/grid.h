// Chooses a CUDA body for a Plan, and shares the work among its threads.
#pragma once

#include <myops/pointwise/cuda/table.h>

namespace myops::pointwise::cuda {

// It depends on the shapes and the alignment alone, so sums do not depend on the card.
Grid arrange(const Plan& plan, const Launchers& launchers);

}  // namespace myops::pointwise::cuda
