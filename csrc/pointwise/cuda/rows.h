// Runs all of a routine's stages in one CUDA kernel.
#pragma once

#include <myops/pointwise/cuda/row_grid.h>
#include <myops/pointwise/cuda/run.h>

namespace myops::pointwise::cuda {

// Each is made on first use.
class RowKernels {
 public:
  RowKernels(std::string_view name, const formula::DerivedGraph& routine,
             const formula::Stages& stages, ElementType type)
      : name_(name), routine_(routine), stages_(stages), type_(type) {}

  // See row_body.h. Null if the routine is too large for one kernel.
  [[nodiscard]] const Kernel* of(RowVariant variant) const;

 private:
  std::string_view name_;
  const formula::DerivedGraph& routine_;
  const formula::Stages& stages_;
  ElementType type_;
  mutable c10::Synchronized<std::map<std::tuple<int, uint64_t, uint64_t, bool>, const Kernel*>>
      made_;
};

// The plan is as cpu::run_rows takes it. Returns false, having done nothing, if it does not fit.
bool run_rows(Plan& plan, const RowKernels& kernels, c10::Device device);

}  // namespace myops::pointwise::cuda
