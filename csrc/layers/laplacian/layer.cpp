// myops::_laplacian_rows: a formula's step in myops.laplacian. Each input, and the result, has rows
// along its first axis: the value, its derivative in each direction, and its Laplacian.
#include <ATen/ops/stack.h>
#include <myops/layers/layer.h>
#include <myops/pointwise/autograd/evaluate.h>
#include <myops/pointwise/execution/layout.h>

namespace myops::layers::laplacian {
namespace {

// In the routine's order, from tensors that are like the call's: the inputs' values, the
// parameters, the inputs' other rows, and the weights.
pointwise::Tensors spread(const LayerCall& call, at::TensorList tensors) {
  const int inputs = call.formula->signature.inputs;
  const auto rows_of = [&](int i) {
    return tensors[i].defined() ? tensors[i].unbind()
                                : std::vector<at::Tensor>(call.tensors[i].size(0));
  };
  pointwise::Tensors all(tensors.begin(), tensors.begin() + call.listed());
  for (int i = 0; i < inputs; ++i) {
    const std::vector<at::Tensor> rows = rows_of(i);
    all[i] = rows[0];
    all.append(rows.begin() + 1, rows.end());
  }
  if (call.own(0).defined()) {
    const std::vector<at::Tensor> weights = rows_of(call.listed());
    all.append(weights.begin(), weights.end());
  }
  return all;
}

pointwise::Pass pass_of(const LayerCall& call) {
  const formula::Signature& signature = call.formula->signature;
  call.check_arguments(signature.size, signature.inputs);
  check_fit(call.formula->shapes.is_pointwise(), kLaplacianRows.name);
  const at::Tensor& weights = call.own(0);
  const int64_t rows = call.tensors[0].dim() > 0 ? call.tensors[0].size(0) : 0;
  pointwise::Derivation derivation{pointwise::Derivation::Kind::laplacian};
  for (int i = 0; i < signature.inputs; ++i) {
    check_fit(rows >= 2 && rows <= formula::kMaxRoutineArguments && call.tensors[i].dim() > 0 &&
                  call.tensors[i].size(0) == rows &&
                  (!weights.defined() || weights.sizes() == at::IntArrayRef{rows - 2}),
              kLaplacianRows.name);
    derivation.arguments.push_back(i);
  }
  derivation.directions = static_cast<int>(rows - 2);
  derivation.weights = weights.defined() ? derivation.directions : 0;

  const pointwise::Tensors all = spread(call, call.tensors);
  pointwise::Pass pass =
      call.pass(at::TensorList(all).slice(0, signature.inputs), signature.inputs);
  for (size_t i = signature.size; i < all.size(); ++i) pass.arguments.push_back({all[i]});
  pass.routine = &pass.routine->derive(derivation);
  pass.result_specs.assign(rows, pointwise::kAsValue);
  return pass;
}

at::Tensor compose(const LayerCall& call) { return at::stack(evaluate(pass_of(call))); }

at::Tensor forward(Target target, const LayerCall& call) {
  const pointwise::Pass pass = pass_of(call);
  auto shape = pointwise::broadcast_shape<c10::SymInt>(pass);
  shape.insert(shape.begin(), std::ssize(pass.result_specs));
  const auto options =
      at::device(target == Target::meta ? at::kMeta : common_device(pass)).dtype(pass.dtype);
  at::Tensor rows = call.tensors[0].new_empty_symint(shape, options);
  if (target != Target::meta) compute(target, pass, rows.unbind());
  return rows;
}

void backward(Target target, const LayerCall& call, const at::Tensor& gradient,
              at::TensorList gradients) {
  pointwise::Tensors into = spread(call, gradients);
  const pointwise::Pass pass = backward_of(pass_of(call), gradient.unbind(), into);
  compute(target, pass, into);
}

}  // namespace
}  // namespace myops::layers::laplacian

constinit const myops::layers::Layer myops::layers::kLaplacianRows{
    .name = "myops::_laplacian_rows",
    .node_name = "LaplacianRowsBackward",
    .own_schema = "Tensor? weights",
    .own_tensors = 1,
    .options = 0,
    .compose = laplacian::compose,
    .has_kernels = nullptr,
    .forward = laplacian::forward,
    .backward = laplacian::backward,
};
