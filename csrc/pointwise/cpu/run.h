#pragma once

#include <myops/pointwise/cpu/table.h>

namespace myops::pointwise::cpu {

// Carries out a plan of at least one element on torch's threads.
void run(const Plan& plan, const Loops& loops);

}  // namespace myops::pointwise::cpu
