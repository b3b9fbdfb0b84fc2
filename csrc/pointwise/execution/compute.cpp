#include <ATen/ops/empty_strided.h>
#include <ATen/ops/scalar_tensor.h>
#include <myops/pointwise/execution/compute.h>
#include <myops/pointwise/execution/job.h>

namespace myops::pointwise {
namespace {

// Copying a 0-dim CPU tensor to a GPU would wait for it, which a CUDA graph cannot capture.
Pass without_copies(Pass pass, c10::Device device) {
  for (auto& [tensor, number] : pass.arguments) {
    if (!tensor.defined() || tensor.device() == device) continue;
    tensor = at::scalar_tensor(tensor.item(), tensor.options().device(device));
  }
  return pass;
}

at::Tensor make_empty(const Layout<int64_t>& layout, at::ScalarType type, c10::Device device) {
  return allocate(layout.sizes, layout.strides, type, device);
}

at::Tensor make_empty(const Layout<c10::SymInt>& layout, at::ScalarType type, c10::Device device) {
  return at::empty_strided_symint(layout.sizes, layout.strides, at::device(device).dtype(type));
}

template <class Size>
bool is_summed(const Pass& pass, int result, const Layout<Size>& layout) {
  return pass.result_specs[result] >= 0 &&
         !has_shape(pass.arguments[pass.result_specs[result]].tensor, layout.sizes);
}

// Only CUDA's sums can be finished in 16 bits.
at::ScalarType type_for_loops(const Pass& pass, int result, bool summed, Target target) {
  const bool is_writable =
      pass.type_of_result(result) == pass.stored_type() && (!summed || target == Target::cuda);
  return is_writable ? pass.stored_type() : pass.computed_type();
}

// A result that needs no sum is laid out as the value is. One that does is contiguous.
template <class Size>
at::Tensor make_result(const Pass& pass, int result, const Layout<Size>& layout, c10::Device device,
                       at::ScalarType type) {
  if (!is_summed(pass, result, layout)) return make_empty(layout, type, device);
  const at::Tensor& argument = pass.arguments[pass.result_specs[result]].tensor;
  return argument.new_empty_symint(argument.sym_sizes(), at::device(device).dtype(type));
}

void fill(Target target, const Pass& pass, const Layout<int64_t>& layout, c10::Device device,
          const Tensors& results) {
  if (c10::multiply_integers(layout.sizes) == 0) {
    for (const at::Tensor& result : results) {
      if (result.numel() > 0) result.zero_();  // A sum of nothing.
    }
    return;
  }
  if (is_supported_float(pass.dtype) &&
      run_fused(pass, layout, results, device, target == Target::cuda))
    return;
  const Tensors computed = decompose(without_copies(pass, device), device);
  for (int r = 0; r < std::ssize(results); ++r) results[r].copy_(computed[r]);
}

}  // namespace

c10::Device common_device(const Pass& pass) {
  std::optional<c10::Device> device;
  int owner = 0;
  const Formula& formula = *pass.formula;
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    if (tensor.is_cpu() && tensor.dim() == 0) return;
    if (!device) std::tie(device, owner) = std::pair(tensor.device(), position);
    TORCH_CHECK(tensor.device() == *device, formula.op,
                ": expected all tensors on the same device, but ", formula.name_of(owner),
                " is on ", *device, " and ", formula.name_of(position), " is on ", tensor.device());
  });
  return device.value_or(at::kCPU);
}

Tensors compute(Target target, const Pass& pass, at::TensorList into) {
  const c10::Device device = common_device(pass);
  const int count = pass.routine->result_count();
  const auto is_given = [&](int r) { return r < std::ssize(into) && into[r].defined(); };
  Tensors results;
  if (target == Target::decomposed) {
    results = decompose(pass, device);
  } else if (target == Target::meta) {
    const Layout<c10::SymInt> layout(pass);
    for (int r = 0; r < count; ++r) {
      results.push_back(is_given(r) ? into[r]
                                    : make_result(pass, r, layout, device, pass.type_of_result(r)));
    }
  } else {
    const Layout<int64_t> layout(pass);
    for (int r = 0; r < count; ++r) {
      const bool summed = is_summed(pass, r, layout);
      const bool is_wide = is_given(r) && into[r].scalar_type() == pass.computed_type();
      const at::ScalarType type =
          is_wide ? into[r].scalar_type() : type_for_loops(pass, r, summed, target);
      const bool is_direct = is_given(r) && into[r].scalar_type() == type &&
                             into[r].device() == device && (!summed || into[r].is_contiguous());
      results.push_back(is_direct ? into[r] : make_result(pass, r, layout, device, type));
    }
    fill(target, pass, layout, device, results);
  }
  for (int r = 0; r < count; ++r) {
    if (is_given(r)) {
      if (!results[r].is_same(into[r])) results[r] = into[r].copy_(results[r]);
    } else if (results[r].scalar_type() != pass.type_of_result(r)) {
      results[r] = results[r].to(pass.type_of_result(r));
    }
  }
  return results;
}

}  // namespace myops::pointwise
