#include <myops/pointwise/execution/staged.h>

namespace myops::pointwise {

Job::Job(const Pass& pass, const Specialization* specialized, int results, c10::Device device)
    : pass_(pass), specialized_(specialized), device_(device), tensors_(pass.size() + results) {
  operands_.resize_for_overwrite(tensors_.size());
  plan_.storage = element_type_of(pass.stored_type());
  plan_.rank = 0;
  plan_.sources = pass.size();
  plan_.results = results;
  plan_.operands = operands_.data();
  plan_.is_derivative = !pass.routine->is_value();
  for (int i = 0; i < plan_.operand_count(); ++i) {
    const double number = i < pass.size() ? pass.arguments[i].number : 1;
    operands_[i] = {nullptr, number, plan_.storage, false, false, {}};
  }
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    const at::ScalarType computed = pass.computed_type();
    if (specialized != nullptr && !pass.routine->reads[position]) return;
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

void Job::set_result(int index, const at::Tensor& tensor, bool summed, double divisor) {
  const bool is_of_whole = specialized_ != nullptr && specialized_->compiled != nullptr;
  const int position = plan_.sources + (is_of_whole ? specialized_->results[index] : index);
  TORCH_INTERNAL_ASSERT(tensor.device() == device_);
  bind(position, tensor);
  operands_[position].data = tensor.mutable_data_ptr();
  operands_[position].summed = summed;
  operands_[position].number = divisor;
}

void Job::run(const Layout<int64_t>& layout, const Specialization& specialized, bool on_cuda) {
  for (const int axis : layout.order) {
    if (layout.sizes[axis] != 1 && !add_axis(layout.sizes, axis, /*may_merge=*/true))
      throw myops::cuda::Unavailable(c10::str("more than ", kMaxRank, " axes cannot be merged"));
  }
  for (; plan_.rank < 2; ++plan_.rank) plan_.sizes[plan_.rank] = 1;
  on_cuda ? cuda::run(plan_, *specialized.kernels, device_)
          : cpu::run(plan_, specialized.cpu_method());
}

Plan* Job::plan_of_rows(const Layout<int64_t>& layout, formula::Axes axes) {
  for (const bool of_row : {true, false}) {
    for (const int axis : layout.order) {
      if (layout.sizes[axis] == 1 || is_among(axes, axis, layout.rank()) != of_row) continue;
      const bool fits = add_axis(layout.sizes, axis, /*may_merge=*/of_row || plan_.rank > 1);
      if (!fits || (of_row && plan_.rank > 1)) return nullptr;
    }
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
               c10::Device device, bool on_cuda) {
  const auto give_up = [&](std::string_view reason) {
    if (!pass.routine->has_fallen_back.test_and_set()) {
      TORCH_WARN(pass.formula->op,
                 ": PyTorch's own operators compute this call, more slowly: ", reason);
    }
    return false;
  };
  try {
    if (pass.routine->axes != 0) {
      run_stages(pass, layout, results, device, on_cuda);
      return true;
    }
    const Specialization& specialized = pass.specialization();
    Job job(pass, specialized, device);
    for (int r = 0; r < std::ssize(results); ++r) {
      const bool is_summed = pass.result_specs[r] >= 0 && !has_shape(results[r], layout.sizes);
      if (is_summed && on_cuda && !specialized.kernels->roles().is_backward) {
        return give_up("only a backward pass sums its results on CUDA");
      }
      job.set_result(r, results[r], is_summed);
    }
    job.run(layout, specialized, on_cuda);
  } catch (const myops::cuda::Unavailable& obstacle) {
    return give_up(obstacle.what());
  }
  return true;
}

}  // namespace myops::pointwise
