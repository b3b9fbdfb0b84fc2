// Compiles all the CUDA kernels of generated routines: the engine's, and the layers'.
#pragma once

#include <myops/layers/anti_aliased/cuda_entry.h>
#include <myops/pointwise/cuda/kernel.cuh>

namespace myops::layers {

template <class Routine>
struct Attached {
  static const bool value;
};

}  // namespace myops::layers

#define MYOPS_DEFINE_ALL_CUDA_KERNELS(Routine)                          \
  MYOPS_DEFINE_CUDA_KERNELS(Routine);                                   \
  template <>                                                           \
  const bool myops::layers::Attached<Routine>::value =                  \
      myops::layers::anti_aliased::attach_to<Routine, myops::OnDevice>( \
          &myops::pointwise::cuda::LaunchersOf<Routine>::table)
