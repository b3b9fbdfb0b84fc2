#include <ATen/ops/empty_strided.h>
#include <ATen/ops/scalar_tensor.h>
#include <myops/pointwise/cpu/run.h>
#include <myops/pointwise/cuda/run.h>
#include <myops/pointwise/glue/backend.h>
#include <myops/pointwise/glue/decompose.h>
#include <myops/pointwise/glue/layout.h>
#include <myops/runtime/tensors.h>

namespace myops::pointwise {
namespace {

// Gathers a kernel's operands into a Plan, and runs it.
class Job {
 public:
  Job(const Term& term, const Layout<int64_t>& layout, Kernel kernel, c10::Device device)
      : formula_(*term.formula), layout_(layout), device_(device) {
    plan_.kernel = kernel;
    plan_.storage = element_type_of(term.dtype);
    plan_.sources = term.size() + (kernel == Kernel::value ? 0 : 1);
    plan_.results = kernel == Kernel::all_gradients     ? term.size()
                    : kernel == Kernel::input_gradients ? formula_.signature.inputs
                                                        : 1;
    for (int i = 0; i < plan_.operand_count(); ++i) {
      const double number = i < term.size() ? term.arguments[i].number : 1;
      plan_.operands[i] = {nullptr, number, plan_.storage, false, {}};
      tensors_[i] = nullptr;
    }
    term.for_each_tensor([&](int position, const at::Tensor& tensor) {
      const at::ScalarType computed = compute_type(term.dtype);
      if (tensor.device() != device) {
        plan_.operands[position].number = tensor.item<double>();
      } else if (tensor.scalar_type() == term.dtype || tensor.scalar_type() == computed) {
        bind(position, tensor);
      } else {
        if (converted_.empty()) converted_.reserve(plan_.sources);  // `bind` keeps addresses.
        bind(position, converted_.emplace_back(tensor.to(computed)));
      }
    });
  }

  // `tensor` must outlive the job.
  void set_result(int index, const at::Tensor& tensor, bool summed = false) {
    Operand& result = plan_.operands[plan_.sources + index];
    bind(plan_.sources + index, tensor);
    result.data = tensor.mutable_data_ptr();
    result.summed = summed;
  }

  // False if there are more axes than a Plan holds, even after merging.
  bool run(Backend backend) {
    if (c10::multiply_integers(layout_.sizes) == 0) return true;
    plan_.rank = 0;
    for (const int axis : layout_.order) {
      if (layout_.sizes[axis] != 1 && !add_axis(axis)) return false;
    }
    for (; plan_.rank < 2; ++plan_.rank) plan_.sizes[plan_.rank] = 1;
    if (backend == Backend::cpu) {
      cpu::run(plan_, formula_.cpu_loops(plan_.kernel));
    } else {
      cuda::run(plan_, formula_.cuda_launchers(plan_.kernel), device_);
    }
    return true;
  }

 private:
  void bind(int position, const at::Tensor& tensor) {
    tensors_[position] = &tensor;
    plan_.operands[position].data = data_of(tensor, formula_.op);
    plan_.operands[position].type = element_type_of(tensor.scalar_type());
  }

  bool add_axis(int axis) {
    const int last = plan_.rank - 1;
    int64_t strides[kMaxOperands];
    bool continues_last = last >= 0;
    for (int i = 0; i < plan_.operand_count(); ++i) {
      strides[i] = tensors_[i] ? stride_along<int64_t>(*tensors_[i], axis, layout_.rank()) : 0;
      continues_last =
          continues_last && strides[i] == plan_.operands[i].strides[last] * plan_.sizes[last];
    }
    if (continues_last) {
      plan_.sizes[last] *= layout_.sizes[axis];
      return true;
    }
    if (plan_.rank == kMaxRank) return false;
    for (int i = 0; i < plan_.operand_count(); ++i)
      plan_.operands[i].strides[plan_.rank] = strides[i];
    plan_.sizes[plan_.rank++] = layout_.sizes[axis];
    return true;
  }

  const Formula& formula_;
  const Layout<int64_t>& layout_;
  c10::Device device_;
  Plan plan_;
  const at::Tensor* tensors_[kMaxOperands];
  std::vector<at::Tensor> converted_;
};

struct Fused {
  Kernel kernel;
  int result;
};

Kernel gradient_kernel(const Term& term, int64_t last_wanted) {
  return last_wanted < term.formula->signature.inputs ? Kernel::input_gradients
                                                      : Kernel::all_gradients;
}

std::optional<Fused> fused_kernel(const Term& term) {
  const int order = std::accumulate(term.orders.begin(), term.orders.end(), 0);
  Fused fused{term.factor.defined() ? Kernel::order0 : Kernel::value, 0};
  if (order == 1) {
    fused.result = static_cast<int>(std::ranges::find(term.orders, 1) - term.orders.begin());
    fused.kernel = gradient_kernel(term, fused.result);
  } else if (order > 1) {
    if (order != term.orders[0] || order > 4) return std::nullopt;
    fused.kernel = static_cast<Kernel>(static_cast<int>(Kernel::order2) + order - 2);
  }
  return term.formula->has(fused.kernel) ? std::optional(fused) : std::nullopt;
}

c10::Device checked_device(Backend backend, const Term& term) {
  if (backend == Backend::cuda && term.formula->definition.cuda == nullptr) {
    fail_without_cuda(term.formula->op);
  }
  return common_device(term);
}

// Copying a 0-dim CPU tensor to a GPU would wait for it, which a CUDA graph cannot capture.
Term without_copies(Term term, c10::Device device) {
  for (int position = 0; position <= term.size(); ++position) {
    at::Tensor& tensor = term.tensor_at(position);
    if (!tensor.defined() || tensor.device() == device) continue;
    tensor = at::scalar_tensor(tensor.item(), tensor.options().device(device));
  }
  return term;
}

at::Tensor make_empty(const Layout<int64_t>& layout, at::ScalarType type, c10::Device device) {
  return allocate(layout.sizes, layout.strides, type, device);
}

at::Tensor make_empty(const Layout<c10::SymInt>& layout, at::ScalarType type, c10::Device device) {
  return at::empty_strided_symint(layout.sizes, layout.strides, at::device(device).dtype(type));
}

// A gradient that needs no sum is laid out as the result is. One that does is contiguous.
template <class Size>
at::Tensor make_gradient(const Layout<Size>& layout, const at::Tensor& argument,
                         at::ScalarType type, c10::Device device) {
  if (has_shape(argument, layout.sizes)) return make_empty(layout, type, device);
  return argument.new_empty_symint(argument.sym_sizes(), at::device(device).dtype(type));
}

}  // namespace

c10::Device common_device(const Term& term) {
  std::optional<c10::Device> device;
  int owner = 0;
  term.for_each_tensor([&](int position, const at::Tensor& tensor) {
    if (tensor.is_cpu() && tensor.dim() == 0) return;
    if (!device) std::tie(device, owner) = std::pair(tensor.device(), position);
    TORCH_CHECK(tensor.device() == *device, term.formula->op,
                ": expected all tensors on the same device, but ", term.name_at(owner), " is on ",
                *device, " and ", term.name_at(position), " is on ", tensor.device());
  });
  return device.value_or(at::kCPU);
}

at::Tensor compute(Backend backend, const Term& term, const at::Tensor& into) {
  const c10::Device device = checked_device(backend, term);
  if (backend == Backend::meta) {
    return into.defined() ? into : make_empty(Layout<c10::SymInt>(term), term.dtype, device);
  }
  if (backend == Backend::decomposed) {
    return into.defined() ? into.copy_(decompose(term, device)) : decompose(term, device);
  }
  const Layout<int64_t> layout(term);
  at::Tensor result = into.defined() ? into : make_empty(layout, term.dtype, device);
  const auto fused = is_supported_float(term.dtype) ? fused_kernel(term) : std::nullopt;
  if (fused) {
    Job job(term, layout, fused->kernel, device);
    job.set_result(fused->result, result);
    if (job.run(backend)) return result;
  }
  return result.copy_(backend == Backend::cpu ? decompose(term, device, /*may_read_data=*/true)
                                              : decompose(without_copies(term, device), device));
}

std::vector<at::Tensor> compute_gradients(Backend backend, const Term& term,
                                          c10::IntArrayRef wanted) {
  if (backend == Backend::decomposed) return gradients_one_by_one(term, wanted);
  const c10::Device device = checked_device(backend, term);
  std::vector<at::Tensor> results;
  results.reserve(wanted.size());
  if (backend == Backend::meta) {
    const Layout<c10::SymInt> layout(term);
    for (const int64_t position : wanted) {
      const at::Tensor& argument = term.arguments[position].tensor;
      results.push_back(make_gradient(layout, argument, argument.scalar_type(), device));
    }
    return results;
  }

  const Layout<int64_t> layout(term);
  const Kernel kernel = gradient_kernel(term, wanted.back());
  Job job(term, layout, kernel, device);
  for (const int64_t position : wanted) {
    const at::Tensor& argument = term.arguments[position].tensor;
    const bool summed = !has_shape(argument, layout.sizes);
    const bool as_stored = !summed && argument.scalar_type() == term.dtype;
    results.push_back(
        make_gradient(layout, argument, as_stored ? term.dtype : compute_type(term.dtype), device));
    if (c10::multiply_integers(layout.sizes) == 0) results.back().zero_();  // A sum of nothing.
    job.set_result(static_cast<int>(position), results.back(), summed);
  }
  const bool fused = term.formula->has(kernel) && job.run(backend);
  const auto unfused = fused ? std::vector<at::Tensor>{} : gradients_one_by_one(term, wanted);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!unfused.empty()) results[i].copy_(unfused[i]);
    const at::ScalarType type = term.arguments[wanted[i]].tensor.scalar_type();
    if (results[i].scalar_type() != type) results[i] = results[i].to(type);
  }
  return results;
}

}  // namespace myops::pointwise
