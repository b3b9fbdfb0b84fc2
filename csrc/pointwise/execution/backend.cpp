#include <ATen/ops/empty_strided.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/zeros.h>
#include <myops/pointwise/execution/backend.h>
#include <myops/pointwise/execution/decompose.h>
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

// A result that needs no sum is laid out as the value is. One that does is contiguous. With
// `for_loops`, it has a type that they can write.
template <class Size>
at::Tensor make_result(const Pass& pass, int result, const Layout<Size>& layout, c10::Device device,
                       bool for_loops) {
  const int like = pass.like[result];
  const bool summed = like >= 0 && !has_shape(pass.arguments[like].tensor, layout.sizes);
  at::ScalarType type = pass.type_of_result(result);
  if (for_loops && (summed || type != pass.dtype)) type = compute_type(pass.dtype);
  if (!summed) return make_empty(layout, type, device);
  const at::Tensor& argument = pass.arguments[like].tensor;
  return argument.new_empty_symint(argument.sym_sizes(), at::device(device).dtype(type));
}

const Routine& routine_of(const Term& term, const Formula& formula) {
  const Routine* routine = &formula.value;
  for (const int position : term.path) {
    routine = &routine->derive({Derivation::Kind::partial, {position}});
  }
  return routine->derive({Derivation::Kind::scale});
}

bool has_cuda_loop(const Term& term, const Formula& formula) {
  const auto arity = formula.signature.size;
  const auto match =
      match_loop({{{term.path, {arity}}}}, {arity, arity + 1}, formula.signature.inputs);
  return match && formula.cuda_launchers(match->kind) != nullptr;
}

// On CUDA, a routine with no kernel of its own is a launch for each term, if any term has one.
bool is_worth_splitting(const Pass& pass) {
  const auto is_number = [](const Argument& argument) { return !argument.tensor.defined(); };
  if (pass.routine->loop || std::any_of(pass.arguments.begin() + pass.routine->arguments.arity,
                                        pass.arguments.end(), is_number)) {
    return false;
  }
  return std::ranges::any_of(pass.routine->terms, [&](const std::vector<Term>& sum) {
    return std::ranges::any_of(sum,
                               [&](auto& term) { return has_cuda_loop(term, pass.formula()); });
  });
}

Tensors compute_term_by_term(const Pass& pass, const Layout<int64_t>& layout, c10::Device device) {
  const at::ScalarType wide = compute_type(pass.dtype);
  Tensors results;
  for (const std::vector<Term>& sum : pass.routine->terms) {
    const auto r = static_cast<int>(results.size());
    const bool is_final =
        sum.size() == 1 && pass.type_of_result(r) == pass.dtype &&
        (pass.like[r] < 0 || has_shape(pass.arguments[pass.like[r]].tensor, layout.sizes));
    at::Tensor total;
    for (const Term& term : sum) {
      at::Tensor factor;
      for (const int position : term.factors) {
        const at::Tensor& next = pass.arguments[position].tensor;
        factor = factor.defined() ? factor.to(wide).mul(next) : next;
      }
      if (!factor.defined()) factor = at::scalar_tensor(1, wide);
      Pass part{&routine_of(term, pass.formula()),
                pass.arguments,
                {is_final ? kLikeValue : kLikeWideValue},
                pass.dtype};
      part.arguments.resize(pass.routine->arguments.arity);
      part.arguments.push_back({factor});
      const at::Tensor value = compute(Backend::cuda, part)[0].expand(layout.sizes);
      total = total.defined() ? total.add(value) : value;
    }
    if (!total.defined())
      total = at::zeros({}, at::device(device).dtype(wide)).expand(layout.sizes);
    results.push_back(shaped_as_result(pass, r, total));
  }
  return results;
}

}  // namespace

c10::Device common_device(const Pass& pass) {
  std::optional<c10::Device> device;
  int owner = 0;
  const Formula& formula = pass.formula();
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    if (tensor.is_cpu() && tensor.dim() == 0) return;
    if (!device) std::tie(device, owner) = std::pair(tensor.device(), position);
    TORCH_CHECK(tensor.device() == *device, formula.op,
                ": expected all tensors on the same device, but ", formula.name_of(owner),
                " is on ", *device, " and ", formula.name_of(position), " is on ", tensor.device());
  });
  return device.value_or(at::kCPU);
}

Tensors compute(Backend backend, const Pass& pass, const at::Tensor& into) {
  if (backend == Backend::cuda && pass.formula().definition != nullptr && !built_with_cuda() &&
      pass.formula().definition->cuda == nullptr) {
    fail_without_cuda(pass.formula().op);
  }
  const c10::Device device = common_device(pass);
  const int count = pass.routine->result_count();
  if (backend == Backend::decomposed) {
    Tensors results = decompose(pass, device);
    return into.defined() ? Tensors{into.copy_(results[0])} : results;
  }
  Tensors results;
  if (into.defined()) results.push_back(into);
  if (backend == Backend::meta) {
    const Layout<c10::SymInt> layout(pass);
    for (int r = results.size(); r < count; ++r) {
      results.push_back(make_result(pass, r, layout, device, /*for_loops=*/false));
    }
    return results;
  }

  const Layout<int64_t> layout(pass);
  for (int r = results.size(); r < count; ++r) {
    results.push_back(make_result(pass, r, layout, device, /*for_loops=*/true));
  }
  const bool on_cuda = backend == Backend::cuda;
  if (c10::multiply_integers(layout.sizes) == 0) {
    for (const at::Tensor& result : results) {
      if (result.numel() > 0) result.zero_();  // A sum of nothing.
    }
  } else if (!is_supported_float(pass.dtype) ||
             !run_fused(pass, layout, results, device, on_cuda)) {
    const Pass moved = without_copies(pass, device);
    const Tensors unfused = on_cuda && is_worth_splitting(pass)
                                ? compute_term_by_term(moved, layout, device)
                                : decompose(moved, device);
    for (int r = 0; r < count; ++r) {
      const at::Tensor& result = unfused[r];
      if (!into.defined() && result.strides() == results[r].strides()) {
        results[r] = result;
      } else {
        results[r].copy_(result);
      }
    }
  }
  for (int r = 0; r < count; ++r) {
    const at::ScalarType type = pass.type_of_result(r);
    if (results[r].scalar_type() != type) results[r] = results[r].to(type);
  }
  return results;
}

}  // namespace myops::pointwise
