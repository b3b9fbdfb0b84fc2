#pragma once

#include <myops/pointwise/cpu/table.h>

namespace myops::pointwise::cpu {

class Schedules;

// How a routine is computed: by a compiled loop or, if that is null, by the evaluator. The
// evaluator repairs the results of both.
struct Method {
  const Loop* loop;
  const Schedules* schedules;
};

// Carries out a plan of at least one element on torch's threads.
void run(const Plan& plan, Method method);

}  // namespace myops::pointwise::cpu
