// Runs a body on the GPU. A source file includes this and a formula.
#pragma once

#include <cuda_runtime.h>
#include <myops/pointwise/cuda/entries.h>

namespace myops::pointwise::cuda {

template <class Body>
__global__ void __launch_bounds__(kThreadsPerBlock)
    kernel(const MYOPS_GRID_CONSTANT typename Body::Arguments launch) {
  Body::run(launch, blockIdx.x, threadIdx.x);
}

template <class Body>
struct OnDevice {
  static const char* launch(const Plan& plan, const Grid& grid, void* stream) {
    kernel<Body><<<static_cast<unsigned>(grid.blocks()), kThreadsPerBlock, 0,
                   static_cast<cudaStream_t>(stream)>>>(typename Body::Arguments(plan, grid));
    const cudaError_t status = cudaGetLastError();
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
  }
};

}  // namespace myops::pointwise::cuda

#define MYOPS_DEFINE_CUDA_KERNELS(Formula)                                              \
  template <>                                                                           \
  const myops::pointwise::cuda::Table myops::pointwise::cuda::TableOf<Formula>::table = \
      myops::pointwise::tabulate<                                                       \
          Formula, myops::pointwise::cuda::Table,                                       \
          myops::pointwise::cuda::Entries<myops::pointwise::cuda::OnDevice>::Entry>()
