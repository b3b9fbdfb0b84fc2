// The memory that a kernel's threads leave their sums in, and the launch that finishes them.
#pragma once

#include <ATen/core/Tensor.h>
#include <myops/pointwise/cuda/arguments.h>

namespace myops::pointwise::cuda {

class PartialSums {
 public:
  // Points each summed result of the plan at partial sums: `places[axis]` of them along each axis
  // that it is summed over.
  PartialSums(Plan& plan, const int64_t* places, c10::Device device);

  void finish() const;

 private:
  void add(const Plan& plan, const int64_t* places, Operand& result);

  ElementType storage_;
  c10::Device device_;
  c10::SmallVector<std::pair<Sums::Matrix, at::Tensor>, 4> matrices_;
};

}  // namespace myops::pointwise::cuda
