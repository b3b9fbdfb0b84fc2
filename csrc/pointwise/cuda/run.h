// Runs a plan on CUDA.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/Synchronized.h>
#include <myops/generator/loops.h>
#include <myops/pointwise/cuda/arguments.h>
#include <myops/runtime/cuda/kernel.h>

namespace myops::pointwise::cuda {

using myops::cuda::Kernel;

// The kernels of one specialization: its steps in each body, made on first use.
class Kernels {
 public:
  // `image` is null, or the prebuilt kernels of the routine's formula.
  Kernels(const generator::Code& code, const void* image) : code_(code), image_(image) {}

  [[nodiscard]] const Kernel& of(const generator::Body& body) const;

  [[nodiscard]] Roles roles() const { return code_.roles; }

 private:
  generator::Code code_;
  const void* image_;
  mutable c10::Synchronized<std::map<const generator::Body*, const Kernel*>> made_;
};

// Chooses a body, and shares the work among its threads. That depends on the shapes and the
// alignment alone, so sums do not depend on the card.
Grid arrange(const Plan& plan, Roles roles);

// The plan has at least one element. It throws myops::cuda::Unavailable if there can be no kernel.
void run(Plan& plan, const Kernels& kernels, c10::Device device);

// The memory that a kernel's threads leave their sums in, and the launch that finishes them.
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
