#include <myops/detection/rpn_inv_normalize/cuda_body.h>
#include <myops/runtime/launch.cuh>

namespace myops::detection::rpn {

const char* launch(const Launch& call, void* stream) { return launch_with<OnDevice>(call, stream); }

}  // namespace myops::detection::rpn
