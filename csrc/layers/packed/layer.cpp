// myops::packed: a formula of two inputs that lie in one tensor.
#include <myops/layers/layer.h>
#include <myops/pointwise/autograd/evaluate.h>

namespace myops::layers::packed {
namespace {

// Views of the formula's first and second input, in the packed tensor or in its gradient.
pointwise::Tensors parts_of(const LayerCall& call, const at::Tensor& both) {
  const int64_t given_dim = call.options[0].toInt();
  TORCH_CHECK_INDEX(given_dim >= -both.dim() && given_dim < both.dim(), kPacked.name,
                    ": dim=", given_dim, " is not an axis of an input of shape ", both.sym_sizes());
  const int64_t dim = c10::maybe_wrap_dim(given_dim, both.dim());
  const c10::SymInt size = both.sym_size(dim);
  TORCH_CHECK((size % 2).sym_eq(0).expect_true(__FILE__, __LINE__), kPacked.name,
              ": the size along dim=", given_dim, " must be even, but the input has the shape ",
              both.sym_sizes());
  const bool is_interleaved = call.options[1].toBool();
  pointwise::Tensors parts;
  for (const int64_t which : {0, 1}) {
    parts.push_back(is_interleaved ? both.slice(dim, which, std::nullopt, 2)
                                   : both.narrow_symint(dim, size / 2 * which, size / 2));
  }
  if (!call.options[2].toBool()) std::swap(parts[0], parts[1]);
  return parts;
}

pointwise::Pass pass_of(const LayerCall& call) {
  const formula::Signature& signature = call.formula->signature;
  TORCH_CHECK_VALUE(signature.inputs == 2, kPacked.name, ": the formula must have two inputs, but ",
                    signature.text, " has ", signature.inputs);
  call.check_arguments(signature.size - 1, 1);
  return call.pass(parts_of(call, call.tensors[0]), /*replaced=*/1);
}

at::Tensor compose(const LayerCall& call) { return evaluate(pass_of(call))[0]; }

at::Tensor forward(Target target, const LayerCall& call) {
  return compute(target, pass_of(call))[0];
}

void backward(Target target, const LayerCall& call, const at::Tensor& gradient,
              at::TensorList gradients) {
  pointwise::Tensors into =
      gradients[0].defined() ? parts_of(call, gradients[0]) : pointwise::Tensors(2);
  into.append(gradients.begin() + 1, gradients.end());
  const pointwise::Pass pass = backward_of(pass_of(call), gradient, into);
  compute(target, pass, into);
}

}  // namespace
}  // namespace myops::layers::packed

constinit const myops::layers::Layer myops::layers::kPacked{
    .name = "myops::packed",
    .node_name = "PackedBackward",
    .own_schema = "int dim=-1, bool interleaved=False, bool gate_first=True",
    .own_tensors = 0,
    .options = 3,
    .compose = packed::compose,
    .has_kernels = nullptr,
    .forward = packed::forward,
    .backward = packed::backward,
};
