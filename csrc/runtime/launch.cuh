// Runs a body on the GPU. threads.h says what a body is.
#pragma once

#include <cuda_runtime.h>
#include <myops/runtime/threads.h>

namespace myops {

// With three blocks on a multiprocessor, a thread gets at most 80 registers.
template <class Body>
inline constexpr int kBlocksFor = requires { Body::kIsLean; } ? 3 : 1;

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
__global__ void __launch_bounds__(kThreadsPerBlock, kBlocksFor<Body>)
    kernel(const MYOPS_GRID_CONSTANT typename Body::Arguments arguments) {
  if constexpr (requires { Body::kPhases; }) {
    __shared__ typename Body::Shared shared;
    run_phases<Body>(arguments, shared);
  } else {
    Body::run(arguments, blockIdx.x, threadIdx.x);
  }
}

struct OnDevice {
  // Returns CUDA's message if the launch fails, or else null.
  template <class Body>
  static const char* launch(const typename Body::Arguments& arguments, int64_t blocks,
                            void* stream) {
    kernel<Body>
        <<<static_cast<unsigned>(blocks), kThreadsPerBlock, 0, static_cast<cudaStream_t>(stream)>>>(
            arguments);
    const cudaError_t status = cudaGetLastError();
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
  }
};

}  // namespace myops
