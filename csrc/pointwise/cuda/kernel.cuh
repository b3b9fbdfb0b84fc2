// Compiles a formula's CUDA kernels. A source file includes this and the formula.
#pragma once

#include <myops/layers/anti_aliased/cuda_entry.h>
#include <myops/runtime/launch.cuh>

#define MYOPS_DEFINE_CUDA_KERNELS(Formula)                                              \
  template <>                                                                           \
  const myops::pointwise::cuda::Table myops::pointwise::cuda::TableOf<Formula>::table = \
      myops::layers::anti_aliased::cuda_table_of<Formula, myops::OnDevice>()
