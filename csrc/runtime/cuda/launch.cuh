// Makes a kernel of a body. Both compilers read this before a kernel's source.
#pragma once

#include <myops/runtime/cuda/threads.h>

namespace myops {

template <class Body, int kPhase = 0>
__device__ __forceinline__ void run_phases(const typename Body::Arguments& arguments,
                                           typename Body::Shared& shared) {
  Body::template run<kPhase>(arguments, blockIdx.x, threadIdx.x, shared);
  if constexpr (kPhase + 1 < Body::kPhases) {
    __syncthreads();
    run_phases<Body, kPhase + 1>(arguments, shared);
  }
}

template <class Body>
__device__ __forceinline__ void run_body(const typename Body::Arguments& arguments) {
  if constexpr (requires { Body::kPhases; }) {
    __shared__ typename Body::Shared shared;
    run_phases<Body>(arguments, shared);
  } else {
    Body::run(arguments, blockIdx.x, threadIdx.x);
  }
}

}  // namespace myops

// Spares a kernel a copy of its arguments, on the cards that allow it.
#if __CUDA_ARCH__ < 700
#define MYOPS_GRID_CONSTANT
#else
#define MYOPS_GRID_CONSTANT __grid_constant__
#endif

#define MYOPS_KERNEL(name, Body)                                                      \
  extern "C" __global__ void __launch_bounds__(kThreadsPerBlock, Body::kBlocksWanted) \
      name(const MYOPS_GRID_CONSTANT Body::Arguments arguments) {                     \
    run_body<Body>(arguments);                                                        \
  }
