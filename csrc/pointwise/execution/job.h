// Gathers a pass's tensors into a Plan, and runs it with a compiled loop or the evaluator.
#pragma once

#include <myops/pointwise/cpu/table.h>
#include <myops/pointwise/execution/layout.h>

namespace myops::pointwise {

class Job {
 public:
  // If a compiled routine serves the pass, the plan has all of its results.
  Job(const Pass& pass, const Specialization& specialized, c10::Device device);

  // Of the routine's results. `tensor` must outlive the job.
  void set_result(int index, const at::Tensor& tensor, bool summed);

  // Null if there are more axes than a Plan holds, even after merging.
  Plan* plan(const Layout<int64_t>& layout);

  // With exactly these axes, the last one first.
  Plan& unmerged_plan(at::IntArrayRef sizes);

 private:
  void bind(int position, const at::Tensor& tensor);
  [[nodiscard]] int64_t stride_of(int operand, int axis, int rank) const;
  bool add_axis(at::IntArrayRef sizes, int axis, bool may_merge);

  const Pass& pass_;
  const Specialization& specialized_;
  c10::Device device_;
  Plan plan_;
  c10::SmallVector<Operand, 12> operands_;
  c10::SmallVector<const at::Tensor*, 12> tensors_;
  std::vector<at::Tensor> converted_;
};

// `results` are allocated, each in a type that loops can write. Returns false if no loop can
// compute them, and warns of that once for each routine.
bool run_fused(const Pass& pass, const Layout<int64_t>& layout, const Tensors& results,
               c10::Device device, bool on_cuda);

}  // namespace myops::pointwise
