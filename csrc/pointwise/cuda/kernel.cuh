// Compiles routines' CUDA kernels. A source file includes this and the generated routines.
#pragma once

#include <myops/pointwise/cuda/entries.h>
#include <myops/runtime/launch.cuh>

#define MYOPS_DEFINE_CUDA_KERNELS(Routine)                                                      \
  template <>                                                                                   \
  const myops::pointwise::cuda::Launchers myops::pointwise::cuda::LaunchersOf<Routine>::table = \
      myops::pointwise::cuda::Entries<myops::OnDevice>::of<Routine>()
