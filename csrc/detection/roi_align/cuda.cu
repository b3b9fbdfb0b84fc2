#include <c10/macros/Macros.h>
#include <cuda_runtime.h>
#include <myops/detection/roi_align/cuda_bodies.h>

namespace myops::detection::cuda {
namespace {

template <class Body>
__global__ void __launch_bounds__(kThreadsPerBlock, Body::kBlocksWanted)
    roi_align_kernel(const MYOPS_GRID_CONSTANT Pooling pooling, int64_t threads) {
  const int64_t thread = int64_t{blockIdx.x} * kThreadsPerBlock + threadIdx.x;
  const bool valid = thread >= threads || Body::run(pooling, thread);
  CUDA_KERNEL_ASSERT(valid && "myops::roi_align: a box's batch index is not that of an image");
}

struct Launch {
  template <class Body>
  const char* operator()(Body /*body*/) const {
    const int64_t threads = Body::threads(pooling);
    if (threads == 0) return nullptr;
    const auto blocks = static_cast<unsigned>(divide_up(threads, kThreadsPerBlock));
    roi_align_kernel<Body><<<blocks, kThreadsPerBlock, 0, stream>>>(pooling, threads);
    const cudaError_t status = cudaGetLastError();
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
  }

  const Pooling& pooling;
  cudaStream_t stream;
};

}  // namespace

const char* launch(Pass pass, const Pooling& pooling, void* stream) {
  return with_body(pass, pooling, Launch{pooling, static_cast<cudaStream_t>(stream)});
}

}  // namespace myops::detection::cuda
