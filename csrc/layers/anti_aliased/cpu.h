#pragma once

#include <myops/layers/anti_aliased/filters.h>
#include <myops/pointwise/cpu/table.h>

namespace myops::layers::anti_aliased {

// The plan of a value or of its backward, with at least one element.
void run_on_cpu(const pointwise::Plan& plan, pointwise::cpu::Method method, const Filters& filters,
                int inputs);

// Each works in whole registers, so it may go up to 15 positions past `count`.
template <class T>
struct Resampling {
  void (*up)(const T* window, const T* taps, int64_t count, Phases<T*> phases);
  void (*down)(Phases<T*> phases, const T* taps, int64_t count, T* signal);
};

struct Resamplings {
  Resampling<float> for_float;
  Resampling<double> for_double;
};

}  // namespace myops::layers::anti_aliased
