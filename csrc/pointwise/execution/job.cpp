#include <myops/pointwise/cuda/run.h>
#include <myops/pointwise/execution/job.h>

namespace myops::pointwise {

Job::Job(const Pass& pass, const Specialization& specialized, c10::Device device)
    : pass_(pass),
      specialized_(specialized),
      tensors_(pass.size() + specialized.schedules->graph.results().size()) {
  operands_.resize_for_overwrite(tensors_.size());
  plan_.storage = element_type_of(pass.stored_type());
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
    const at::ScalarType computed = pass.computed_type();
    if (!pass.routine->reads[position]) return;
    if (tensor.device() != device) {
      operands_[position].number = tensor.item<double>();
    } else if (tensor.scalar_type() == pass.stored_type() || tensor.scalar_type() == computed) {
      bind(position, tensor);
    } else {
      if (converted_.empty()) converted_.reserve(plan_.sources);  // `bind` keeps addresses.
      bind(position, converted_.emplace_back(tensor.to(computed)));
    }
  });
}

void Job::set_result(int index, const at::Tensor& tensor, bool summed) {
  const int position =
      plan_.sources + (specialized_.compiled != nullptr ? specialized_.results[index] : index);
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
  TORCH_INTERNAL_ASSERT(compute_type(tensor.scalar_type()) == pass_.computed_type());
  tensors_[position] = &tensor;
  operands_[position].data = data_of(tensor, pass_.formula->op);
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

bool run_fused(const Pass& pass, const Layout<int64_t>& layout, const Tensors& results,
               c10::Device device, bool with_cuda_loops) {
  const Specialization& specialized = pass.specialization();
  const cuda::Launchers* launchers =
      specialized.compiled != nullptr ? specialized.compiled->cuda : nullptr;
  if (with_cuda_loops && launchers == nullptr) return false;
  Job job(pass, specialized, device);
  for (int r = 0; r < std::ssize(results); ++r) {
    const bool is_summed = pass.result_specs[r] >= 0 && !has_shape(results[r], layout.sizes);
    if (is_summed && with_cuda_loops && !launchers->roles.is_backward) return false;
    job.set_result(r, results[r], is_summed);
  }
  Plan* plan = job.plan(layout);
  if (plan == nullptr) return false;
  with_cuda_loops ? cuda::run(*plan, *launchers, device)
                  : cpu::run(*plan, specialized.cpu_method());
  return true;
}

}  // namespace myops::pointwise
