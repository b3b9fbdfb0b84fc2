#pragma once

#include <myops/pointwise/cpu/table.h>

namespace myops::pointwise::cpu {

class Schedules;

// How a routine is computed: by compiled loops or, if they are null, by the evaluator.
struct Method {
  const Loops* loops;
  const Schedules* schedules;
};

// Carries out a plan of at least one element on torch's threads.
void run(const Plan& plan, Method method);

}  // namespace myops::pointwise::cpu
