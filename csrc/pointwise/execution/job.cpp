#include <myops/pointwise/cuda/run.h>
#include <myops/pointwise/execution/job.h>

namespace myops::pointwise {
namespace {

int result_count_of(const Routine& routine, const LoopMatch* match) {
  const formula::Signature& signature = routine.formula.signature;
  if (match == nullptr) return routine.result_count();
  if (match->kind == LoopKind::all_gradients) return signature.size;
  return match->kind == LoopKind::input_gradients ? signature.inputs : 1;
}

}  // namespace

Job::Job(const Pass& pass, const LoopMatch* match, c10::Device device)
    : pass_(pass), match_(match), tensors_(pass.size() + result_count_of(*pass.routine, match)) {
  operands_.resize_for_overwrite(tensors_.size());
  plan_.storage = element_type_of(pass.dtype);
  plan_.rank = 0;
  plan_.sources = pass.size();
  plan_.results = static_cast<int>(tensors_.size()) - pass.size();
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

void Job::set_result(int index, const at::Tensor& tensor, bool summed) {
  const int position = plan_.sources + (match_ != nullptr ? match_->results[index] : index);
  bind(position, tensor);
  operands_[position].data = tensor.mutable_data_ptr();
  operands_[position].summed = summed;
}

Plan* Job::plan(const Layout<int64_t>& layout) {
  for (const int axis : layout.order) {
    if (layout.sizes[axis] != 1 && !add_axis(layout.sizes, axis, /*may_merge=*/true))
      return nullptr;
  }
  for (; plan_.rank < 2; ++plan_.rank) plan_.sizes[plan_.rank] = 1;
  return &plan_;
}

Plan& Job::unmerged_plan(at::IntArrayRef sizes) {
  for (int axis = static_cast<int>(sizes.size()) - 1; axis >= 0; --axis) {
    add_axis(sizes, axis, /*may_merge=*/false);
  }
  return plan_;
}

void Job::bind(int position, const at::Tensor& tensor) {
  tensors_[position] = &tensor;
  operands_[position].data = data_of(tensor, pass_.formula().op);
  operands_[position].type = element_type_of(tensor.scalar_type());
}

int64_t Job::stride_of(int operand, int axis, int rank) const {
  return tensors_[operand] ? stride_along<int64_t>(*tensors_[operand], axis, rank) : 0;
}

bool Job::add_axis(at::IntArrayRef sizes, int axis, bool may_merge) {
  const auto rank = static_cast<int>(sizes.size());
  const int last = plan_.rank - 1;
  bool continues_last = may_merge && last >= 0;
  for (int i = 0; continues_last && i < plan_.operand_count(); ++i) {
    continues_last = stride_of(i, axis, rank) == operands_[i].strides[last] * plan_.sizes[last];
  }
  if (continues_last) {
    plan_.sizes[last] *= sizes[axis];
    return true;
  }
  if (plan_.rank == kMaxRank) return false;
  for (int i = 0; i < plan_.operand_count(); ++i) {
    operands_[i].strides[plan_.rank] = stride_of(i, axis, rank);
  }
  plan_.sizes[plan_.rank++] = sizes[axis];
  return true;
}

cpu::Method cpu_method_of(const Routine& routine) {
  return {routine.loop ? routine.formula.cpu_loops(routine.loop->kind) : nullptr,
          &routine.schedules};
}

bool run_fused(const Pass& pass, const Layout<int64_t>& layout, const Tensors& results,
               c10::Device device, bool with_cuda_loops) {
  const Routine& routine = *pass.routine;
  const auto is_summed = [&](int r) {
    return pass.like[r] >= 0 && !has_shape(results[r], layout.sizes);
  };
  const LoopMatch* match = routine.loop ? &*routine.loop : nullptr;
  const cuda::Launchers* launchers = nullptr;
  cpu::Method method{};
  if (!with_cuda_loops) {
    method = cpu_method_of(routine);
    if (method.loops == nullptr) match = nullptr;
  } else if (match != nullptr) {
    // Only the gradients' kernels can sum.
    const bool can_sum =
        match->kind == LoopKind::input_gradients || match->kind == LoopKind::all_gradients;
    if (can_sum || !is_summed(0)) launchers = routine.formula.cuda_launchers(match->kind);
  }
  if (with_cuda_loops && launchers == nullptr) return false;

  Job job(pass, match, device);
  for (int r = 0; r < routine.result_count(); ++r) job.set_result(r, results[r], is_summed(r));
  Plan* plan = job.plan(layout);
  if (plan == nullptr) return false;
  with_cuda_loops ? cuda::run(*plan, *launchers, device) : cpu::run(*plan, method);
  return true;
}

}  // namespace myops::pointwise
