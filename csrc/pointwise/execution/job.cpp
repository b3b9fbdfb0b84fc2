#include <myops/pointwise/cpu/run.h>
#include <myops/pointwise/cuda/run.h>
#include <myops/pointwise/execution/job.h>

namespace myops::pointwise {
namespace {

class Job {
 public:
  Job(const Pass& pass, int results, c10::Device device)
      : pass_(pass), tensors_(pass.size() + results) {
    operands_.resize_for_overwrite(tensors_.size());
    plan_.storage = element_type_of(pass.dtype);
    plan_.sources = pass.size();
    plan_.results = results;
    plan_.operands = operands_.data();
    plan_.is_derivative = !pass.routine->is_value();
    for (int i = 0; i < plan_.operand_count(); ++i) {
      const double number = i < pass.size() ? pass.arguments[i].number : 1;
      operands_[i] = {nullptr, number, plan_.storage, false, {}};
    }
    pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
      const at::ScalarType computed = compute_type(pass.dtype);
      if (!pass.routine->reads[position]) return;
      if (tensor.device() != device) {
        operands_[position].number = tensor.item<double>();
      } else if (tensor.scalar_type() == pass.dtype || tensor.scalar_type() == computed) {
        bind(position, tensor);
      } else {
        if (converted_.empty()) converted_.reserve(plan_.sources);  // `bind` keeps addresses.
        bind(position, converted_.emplace_back(tensor.to(computed)));
      }
    });
  }

  // `tensor` must outlive the job.
  void set_result(int index, const at::Tensor& tensor, bool summed) {
    Operand& result = operands_[plan_.sources + index];
    bind(plan_.sources + index, tensor);
    result.data = tensor.mutable_data_ptr();
    result.summed = summed;
  }

  // Null if there are more axes than a Plan holds, even after merging.
  Plan* plan(const Layout<int64_t>& layout) {
    plan_.rank = 0;
    for (const int axis : layout.order) {
      if (layout.sizes[axis] != 1 && !add_axis(layout, axis)) return nullptr;
    }
    for (; plan_.rank < 2; ++plan_.rank) plan_.sizes[plan_.rank] = 1;
    return &plan_;
  }

 private:
  void bind(int position, const at::Tensor& tensor) {
    tensors_[position] = &tensor;
    operands_[position].data = data_of(tensor, pass_.formula().op);
    operands_[position].type = element_type_of(tensor.scalar_type());
  }

  bool add_axis(const Layout<int64_t>& layout, int axis) {
    const auto stride_of = [&](int i) {
      return tensors_[i] ? stride_along<int64_t>(*tensors_[i], axis, layout.rank()) : 0;
    };
    const int last = plan_.rank - 1;
    bool continues_last = last >= 0;
    for (int i = 0; continues_last && i < plan_.operand_count(); ++i) {
      continues_last = stride_of(i) == operands_[i].strides[last] * plan_.sizes[last];
    }
    if (continues_last) {
      plan_.sizes[last] *= layout.sizes[axis];
      return true;
    }
    if (plan_.rank == kMaxRank) return false;
    for (int i = 0; i < plan_.operand_count(); ++i) operands_[i].strides[plan_.rank] = stride_of(i);
    plan_.sizes[plan_.rank++] = layout.sizes[axis];
    return true;
  }

  const Pass& pass_;
  Plan plan_;
  c10::SmallVector<Operand, 12> operands_;
  c10::SmallVector<const at::Tensor*, 12> tensors_;
  std::vector<at::Tensor> converted_;
};

int result_count_of(LoopKind kind, const formula::Signature& signature) {
  if (kind == LoopKind::all_gradients) return signature.size;
  return kind == LoopKind::input_gradients ? signature.inputs : 1;
}

}  // namespace

bool run_fused(const Pass& pass, const Layout<int64_t>& layout, const Tensors& results,
               c10::Device device, bool with_cuda_loops) {
  const Routine& routine = *pass.routine;
  const Formula& formula = routine.formula;
  const auto is_summed = [&](int r) {
    return pass.like[r] >= 0 && !has_shape(results[r], layout.sizes);
  };
  const LoopMatch* match = routine.loop ? &*routine.loop : nullptr;
  const cpu::Loops* loops = nullptr;
  const cuda::Launchers* launchers = nullptr;
  if (match != nullptr && with_cuda_loops) {
    // Only the gradients' kernels can sum.
    const bool can_sum =
        match->kind == LoopKind::input_gradients || match->kind == LoopKind::all_gradients;
    if (can_sum || !is_summed(0)) launchers = formula.cuda_launchers(match->kind);
  } else if (match != nullptr) {
    loops = formula.cpu_loops(match->kind);
  }
  if (with_cuda_loops && launchers == nullptr) return false;
  if (loops == nullptr && launchers == nullptr) match = nullptr;

  Job job(pass, match ? result_count_of(match->kind, formula.signature) : routine.result_count(),
          device);
  for (int r = 0; r < routine.result_count(); ++r) {
    job.set_result(match ? match->results[r] : r, results[r], is_summed(r));
  }
  Plan* plan = job.plan(layout);
  if (plan == nullptr) return false;
  if (launchers != nullptr) {
    cuda::run(*plan, *launchers, device);
  } else if (loops != nullptr) {
    cpu::run(*plan, *loops);
  } else {
    cpu::run(*plan, routine.schedules);
  }
  return true;
}

}  // namespace myops::pointwise
