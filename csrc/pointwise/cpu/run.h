#pragma once

#include <myops/pointwise/cpu/table.h>

namespace myops::pointwise::cpu {

class Schedules;

// Each carries out a plan of at least one element on torch's threads: with a compiled loop, or
// with the evaluator.
void run(const Plan& plan, const Loops& loops);
void run(const Plan& plan, const Schedules& schedules);

}  // namespace myops::pointwise::cpu
