// What one CUDA thread does: the four deltas of one anchor at one place.
#pragma once

#include <myops/detection/cuda_index.h>
#include <myops/detection/rpn_inv_normalize/formula.h>

namespace myops::detection::rpn {

struct Launch {
  Array deltas, out;
  ElementType type;
  bool accumulates;
  double mean[4], std[4];

  [[nodiscard]] MYOPS_INLINE int64_t threads() const {
    return out.sizes[0] * (out.sizes[1] / 4) * out.sizes[2] * out.sizes[3];
  }
};

template <class T>
struct CudaBody {
  using Arguments = Launch;

  MYOPS_INLINE static void run(const Launch& call, int64_t block, int thread) {
    const int64_t position = block * kThreadsPerBlock + thread;
    if (position >= call.threads()) return;
    const cuda::Index<int64_t> at(position, call.out, call.out.sizes[1] / 4);
    const auto offset_in = [&](const Array& array, int k) {
      return cuda::offset_of<int64_t>(array, at.first, 4 * at.channel + k, at.row, at.column);
    };
    T deltas[4];
    T totals[4] = {};
    MYOPS_UNROLL
    for (int k = 0; k < 4; ++k) {
      deltas[k] = load_element<T>(call.deltas.data, call.type, offset_in(call.deltas, k));
      if (call.accumulates)
        totals[k] = load_element<T>(call.out.data, call.type, offset_in(call.out, k));
    }
    MYOPS_UNROLL
    for (int k = 0; k < 4; ++k) {
      const T value = InverseNormalize::of_one(deltas[k], static_cast<T>(call.mean[k]),
                                               static_cast<T>(call.std[k]));
      store_element(call.accumulates ? totals[k] + value : value, call.out.data, call.type,
                    offset_in(call.out, k));
    }
  }
};

template <class Runner>
const char* launch_with(const Launch& call, void* stream) {
  const int64_t blocks = divide_up(call.threads(), kThreadsPerBlock);
  if (blocks == 0) return nullptr;
  if (call.type == ElementType::float64)
    return Runner::template launch<CudaBody<double>>(call, blocks, stream);
  return Runner::template launch<CudaBody<float>>(call, blocks, stream);
}

// Returns CUDA's message if the launch fails, or else null.
const char* launch(const Launch& call, void* stream);

}  // namespace myops::detection::rpn
