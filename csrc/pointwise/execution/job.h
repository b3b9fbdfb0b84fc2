// Gathers a pass's tensors into a Plan, and runs it with a compiled loop or the evaluator.
#pragma once

#include <myops/pointwise/cpu/table.h>
#include <myops/pointwise/execution/layout.h>

namespace myops::pointwise {

class Job {
 public:
  // If a compiled routine serves the pass, the plan has all of its results.
  Job(const Pass& pass, const Specialization& specialized, c10::Device device)
      : Job(pass, &specialized, static_cast<int>(specialized.schedules->graph.results().size()),
            device) {}

  // For a stage, or for all of a routine's stages. It reads every argument.
  Job(const Pass& pass, int results, c10::Device device) : Job(pass, nullptr, results, device) {}

  // Of the routine's results. `tensor` must outlive the job. A sum is divided by `divisor`.
  void set_result(int index, const at::Tensor& tensor, bool summed, double divisor = 1);

  // The CPU flushes them in a derivative's plan.
  void keep_subnormals() { plan_.is_derivative = false; }

  // It throws myops::cuda::Unavailable if there can be no plan, or no kernel.
  void run(const Layout<int64_t>& layout, const Specialization& specialized, bool on_cuda);

  // With those axes as axis 0. Null if they, or the others, cannot be merged enough.
  Plan* plan_of_rows(const Layout<int64_t>& layout, formula::Axes axes);

  // With exactly these axes, the last one first.
  Plan& unmerged_plan(at::IntArrayRef sizes);

 private:
  Job(const Pass& pass, const Specialization* specialized, int results, c10::Device device);
  void bind(int position, const at::Tensor& tensor);
  [[nodiscard]] int64_t stride_of(int operand, int axis, int rank) const;
  bool add_axis(at::IntArrayRef sizes, int axis, bool may_merge);

  const Pass& pass_;
  const Specialization* specialized_;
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
