// myops::_taylor_rows: a formula's step in myops.derivatives. Each input, and the result, has rows
// along its first axis, as formula/taylor.h describes them. The weights follow the arguments.
// myops::_laplacian_rows is the same for a Laplacian's rows, with its weights in one tensor.
#include <ATen/ops/stack.h>
#include <myops/formula/taylor.h>
#include <myops/layers/layer.h>
#include <myops/pointwise/autograd/evaluate.h>
#include <myops/pointwise/execution/layout.h>

namespace myops::layers::taylor {
namespace {

// In the routine's order, from tensors that are like the call's: the inputs' values, the
// parameters, the inputs' other rows, and the weights.
pointwise::Tensors spread(const LayerCall& call, at::TensorList tensors) {
  const formula::Signature& signature = call.formula->signature;
  const auto rows_of = [&](int i) {
    return tensors[i].defined() ? tensors[i].unbind()
                                : std::vector<at::Tensor>(call.tensors[i].size(0));
  };
  pointwise::Tensors all(tensors.begin(), tensors.begin() + signature.size);
  for (int i = 0; i < signature.inputs; ++i) {
    const std::vector<at::Tensor> rows = rows_of(i);
    all[i] = rows[0];
    all.append(rows.begin() + 1, rows.end());
  }
  all.append(tensors.begin() + signature.size, tensors.begin() + call.listed());
  if (call.layer == &kLaplacianRows && call.own(0).defined()) {
    const std::vector<at::Tensor> weights = rows_of(call.listed());
    all.append(weights.begin(), weights.end());
  }
  return all;
}

std::vector<int> wanted_rows(const LayerCall& call, int64_t rows) {
  if (call.layer == &kTaylorRows) {
    const at::DimVector numbers = call.options[0].toDimVector();
    return {numbers.begin(), numbers.end()};
  }
  const at::Tensor& weights = call.own(0);
  check_fit(rows >= 2 && (!weights.defined() || weights.sizes() == at::IntArrayRef{rows - 2}),
            call.layer->name);
  return formula::TaylorRows::of_laplacian(static_cast<int>(rows - 2), weights.defined());
}

pointwise::Pass pass_of(const LayerCall& call) {
  const formula::Signature& signature = call.formula->signature;
  const char* const name = call.layer->name;
  const int least = call.layer == &kTaylorRows ? call.listed() : 0;
  call.check_arguments(std::max(signature.size, least), signature.inputs);
  check_fit(call.formula->shapes.is_pointwise(), name);
  const int64_t rows = call.tensors[0].dim() > 0 ? call.tensors[0].size(0) : 0;
  pointwise::Derivation derivation{pointwise::Derivation::Kind::taylor};
  for (int i = 0; i < signature.inputs; ++i) {
    check_fit(rows >= 1 && rows <= formula::kMaxRoutineArguments && call.tensors[i].dim() > 0 &&
                  call.tensors[i].size(0) == rows,
              name);
    derivation.arguments.push_back(i);
  }
  derivation.results = wanted_rows(call, rows);

  const pointwise::Tensors all = spread(call, call.tensors);
  LayerCall value = call;
  value.numbers.resize(signature.size);
  pointwise::Pass pass =
      value.pass(at::TensorList(all).slice(0, signature.inputs), signature.inputs);
  // Only the weights can be numbers, and they come last.
  for (int i = signature.size; i < std::ssize(all); ++i) {
    const auto listed = call.listed() - (std::ssize(all) - i);
    pass.arguments.push_back({all[i], all[i].defined() ? 0 : call.numbers[listed]});
  }
  pass.routine = &pass.routine->derive(derivation);
  check_fit(pass.routine->result_count() == rows && pass.routine->arguments.count == pass.size(),
            name);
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
}  // namespace myops::layers::taylor

constinit const myops::layers::Layer myops::layers::kLaplacianRows{
    .name = "myops::_laplacian_rows",
    .node_name = "LaplacianRowsBackward",
    .own_schema = "Tensor? weights",
    .own_tensors = 1,
    .options = 0,
    .compose = taylor::compose,
    .has_kernels = nullptr,
    .forward = taylor::forward,
    .backward = taylor::backward,
};

constinit const myops::layers::Layer myops::layers::kTaylorRows{
    .name = "myops::_taylor_rows",
    .node_name = "TaylorRowsBackward",
    .own_schema = "int[] rows",
    .own_tensors = 0,
    .options = 1,
    .compose = taylor::compose,
    .has_kernels = nullptr,
    .forward = taylor::forward,
    .backward = taylor::backward,
};
