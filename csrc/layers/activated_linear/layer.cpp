// myops::activated_linear: a linear map of a formula's value, which is only ever held for a block
// of rows at a time.
#include <ATen/autocast_mode.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/zeros.h>
#include <myops/layers/activated_linear/blocks.h>
#include <myops/layers/layer.h>
#include <myops/pointwise/autograd/evaluate.h>
#include <myops/pointwise/execution/layout.h>
#include <myops/runtime/dispatch_keys.h>
#include <torch/library.h>

namespace myops::layers::activated_linear {
namespace {

using at::Tensor;
using pointwise::Pass;

constexpr const char* kName = "myops::activated_linear";

// A block should stay in the cache, and have enough rows to be worth reading the weight for.
constexpr int64_t kBlockElements[] = {1 << 19, 1 << 23};  // On the CPU, and on CUDA.
constexpr int64_t kEnoughRows[] = {1024, 4096};

// A call that has been checked.
struct Problem {
  explicit Problem(const LayerCall& call)
      : weight(call.own(0)), bias(call.own(1)), feature_dims(call.options[0].toInt()) {
    call.check_arguments(call.formula->signature.size, call.formula->signature.inputs);
    pass = call.pass();
    shape = pointwise::broadcast_shape<c10::SymInt>(pass);
    const c10::SymIntArrayRef sizes = shape;
    TORCH_CHECK_VALUE(feature_dims >= 1 && feature_dims <= std::ssize(shape), kName,
                      ": feature_dims=", feature_dims, " does not fit an activation of shape ",
                      sizes);
    check_dense(weight, kName, "weight");
    TORCH_CHECK(weight.dim() == 1 || weight.dim() == 2, kName,
                ": weight must have the shape [out_features, in_features], but it has ",
                weight.sym_sizes());
    c10::SymInt features = 1;
    for (const c10::SymInt& size : sizes.slice(sizes.size() - feature_dims)) features *= size;
    TORCH_CHECK(pointwise::may_equal(features, weight.sym_size(-1)), kName,
                ": an activation of shape ", sizes, " has ", features,
                " features with feature_dims=", feature_dims, ", but weight has the shape ",
                weight.sym_sizes());
    const bool casts = call.options[1].toBool() && pass.dtype != at::kDouble &&
                       is_supported_float(weight.scalar_type());
    TORCH_CHECK(casts || weight.scalar_type() == pass.dtype, kName, ": the activation is ",
                name_of(pass.dtype), ", but weight is ", name_of(weight.scalar_type()));
    const c10::Device device = common_device(pass);
    TORCH_CHECK(weight.device() == device && (!bias.defined() || bias.device() == device), kName,
                ": expected weight and bias on ", device, ", where the activation is, but got ",
                weight.device() != device ? weight.device() : bias.device());
    if (!bias.defined()) return;
    TORCH_CHECK(bias.scalar_type() == weight.scalar_type(), kName, ": weight is ",
                name_of(weight.scalar_type()), ", but bias is ", name_of(bias.scalar_type()));
    TORCH_CHECK(
        bias.dim() == 0 || (bias.dim() == 1 && weight.dim() == 2 &&
                            (bias.sym_size(0) == weight.sym_size(0) || bias.sym_size(0) == 1)),
        kName, ": a bias of shape ", bias.sym_sizes(), " does not fit a weight of shape ",
        weight.sym_sizes());
  }

  [[nodiscard]] Tensor matrix() const { return weight.dim() == 1 ? weight.unsqueeze(0) : weight; }

  const Tensor& weight;
  const Tensor& bias;
  int64_t feature_dims;
  Pass pass;
  pointwise::Shape<c10::SymInt> shape;  // Of the activation.
};

// One block of the activation, or of its gradient.
struct Block {
  int64_t index;
  int64_t first_row;
  Pass pass;
  Tensor buffer;  // [rows, features]
  Tensor shaped;  // The same memory, with the pass's shape.
};

Blocks blocks_of(Target target, const Problem& problem) {
  const int device = target == Target::cuda ? 1 : 0;
  const Tensor matrix = problem.matrix();
  const int64_t rows =
      std::max({int64_t{1}, kBlockElements[device] / std::max<int64_t>(matrix.size(1), 1),
                std::min(2 * matrix.size(0), kEnoughRows[device])});
  return {C10_AS_INTARRAYREF_SLOW(problem.shape), problem.feature_dims, rows};
}

void for_each_block(const Problem& problem, const Blocks& blocks, auto visit) {
  const Tensor memory =
      at::empty({blocks.most_rows(), problem.weight.size(-1)}, problem.weight.options());
  int64_t first_row = 0;
  for (int64_t index = 0; index < blocks.count(); ++index) {
    Pass pass = problem.pass;
    problem.pass.for_each_tensor(
        [&](int i, const Tensor& x) { pass.arguments[i].tensor = blocks.cut(x, index); });
    const auto shape = pointwise::broadcast_shape<int64_t>(pass);
    const int64_t rows = c10::multiply_integers(shape.begin(), shape.end() - problem.feature_dims);
    const Tensor buffer = memory.slice(0, 0, rows);
    visit(Block{index, first_row, std::move(pass), buffer, buffer.view(shape)});
    first_row += rows;
  }
}

// A block has whole rows of the features, and may cut or drop any other axis.
bool has_kernels(Target /*target*/, const LayerCall& call) {
  return std::cmp_less_equal(std::bit_width(call.formula->shapes.axes), call.options[0].toInt());
}

Tensor compose(const LayerCall& call) {
  const Problem problem(call);
  const Tensor features =
      evaluate(problem.pass)[0].flatten(-problem.feature_dims).to(problem.weight.scalar_type());
  if (problem.weight.dim() == 2 || !problem.bias.defined()) {
    return at::linear(features, problem.weight, problem.bias).contiguous();
  }
  return at::linear(features, problem.weight).add(problem.bias).contiguous();
}

Tensor forward(Target target, const LayerCall& call) {
  const Problem problem(call);
  pointwise::Shape<c10::SymInt> shape(problem.shape.begin(),
                                      problem.shape.end() - problem.feature_dims);
  if (problem.weight.dim() == 2) shape.push_back(problem.weight.sym_size(0));
  const at::TensorOptions options = problem.weight.options();
  Tensor result = problem.weight.new_empty_symint(
      shape, target == Target::meta ? options.device(at::kMeta) : options);
  if (target == Target::meta || result.numel() == 0) return result;
  if (target == Target::cpu) advise_huge_pages(result);

  const Tensor transposed = problem.matrix().t();
  const Tensor all_rows = result.view({-1, transposed.size(1)});
  for_each_block(problem, blocks_of(target, problem), [&](const Block& block) {
    compute(target, block.pass, block.shaped);
    Tensor rows = all_rows.narrow(0, block.first_row, block.buffer.size(0));
    problem.bias.defined() ? at::addmm_out(rows, problem.bias, block.buffer, transposed)
                           : at::mm_out(rows, block.buffer, transposed);
  });
  return result;
}

// Where several blocks add to a gradient, they do so in the type computed in.
Tensor total_for(const Tensor& gradient) {
  const at::ScalarType type = compute_type(gradient.scalar_type());
  return gradient.scalar_type() == type
             ? gradient.zero_()
             : at::zeros(gradient.sizes(), gradient.options().dtype(type));
}

// One block's product may overflow 16 bits, or cancel against another's, so it is not rounded.
void add_product(const Tensor& total, const Tensor& left, const Tensor& right, bool is_only_block) {
  const at::ScalarType type = total.scalar_type();
  if (type != left.scalar_type() && is_only_block) {
    total.add_(left.mm(right));
  } else if (type != left.scalar_type() && total.is_cuda()) {
    total.add_(at::mm(left, right, type));
  } else {
    total.addmm_(left.to(type), right.to(type));
  }
}

void backward(Target target, const LayerCall& call, const Tensor& gradient,
              at::TensorList gradients) {
  if (gradient.numel() == 0) {
    for (const Tensor& each : gradients) {
      if (each.defined()) each.zero_();
    }
    return;
  }
  const Problem problem(call);
  const Blocks blocks = blocks_of(target, problem);
  const int listed = call.listed();
  const Tensor matrix = problem.matrix();
  const Tensor all_rows = gradient.reshape({-1, matrix.size(0)});
  std::vector<Tensor> totals(listed + 1);
  for (int i = 0; i <= listed; ++i) {
    if (!gradients[i].defined() || (i < listed && blocks.divides(gradients[i]))) continue;
    totals[i] = total_for(gradients[i]);
  }

  for_each_block(problem, blocks, [&](Block block) {
    const Tensor rows = all_rows.narrow(0, block.first_row, block.buffer.size(0));
    if (totals[listed].defined()) {
      compute(target, block.pass, block.shaped);
      const Tensor total = totals[listed].dim() == 1 ? totals[listed].unsqueeze(0) : totals[listed];
      // cuBLASLt refuses the strides of a transposed column.
      const Tensor columns = rows.size(1) == 1 ? rows.reshape({1, -1}) : rows.t();
      add_product(total, columns, block.buffer, /*is_only_block=*/blocks.count() == 1);
    }
    pointwise::Tensors into(listed);
    for (int i = 0; i < listed; ++i) {
      if (!gradients[i].defined()) continue;
      const Tensor& argument = block.pass.arguments[i].tensor;
      into[i] = totals[i].defined() ? argument.new_empty(argument.sizes(), totals[i].scalar_type())
                                    : blocks.cut(gradients[i], block.index);
    }
    if (std::ranges::none_of(into, &Tensor::defined)) return;
    at::mm_out(block.buffer, rows, matrix);
    const Pass pass = backward_of(std::move(block.pass), block.shaped, into);
    compute(target, pass, into);
    for (size_t r = 0; r < into.size(); ++r) {
      if (const Tensor& total = totals[pass.result_specs[r]]; total.defined())
        blocks.cut(total, block.index).add_(into[r]);
    }
  });

  for (int i = 0; i <= listed; ++i) {
    if (totals[i].defined() && !totals[i].is_same(gradients[i])) gradients[i].copy_(totals[i]);
  }
  if (const Tensor& of_bias = gradients[listed + 1]; of_bias.defined()) {
    of_bias.copy_(all_rows.sum_to_size(of_bias.sizes()));
  }
}

// As in the eager form, the formula keeps its type and the product takes autocast's.
template <c10::DeviceType kDevice>
void autocast_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const NoAutocast no_autocast(
      c10::DispatchKeySet{at::autocast::get_autocast_dispatch_key_from_device_type(kDevice)});
  const auto given = stack->end() - kActivatedLinear.argument_count();
  for (c10::IValue& tensor : std::span(given + 3, 2)) {
    if (!tensor.isTensor()) continue;
    tensor = at::autocast::cached_cast(at::autocast::get_autocast_dtype(kDevice), tensor.toTensor(),
                                       kDevice);
  }
  stack->back() = true;
  op.callBoxed(stack);
}

TORCH_LIBRARY_IMPL(myops, AutocastCPU, library) {
  library.impl(kName, torch::CppFunction::makeFromBoxedFunction<autocast_kernel<at::kCPU>>());
}
TORCH_LIBRARY_IMPL(myops, AutocastCUDA, library) {
  library.impl(kName, torch::CppFunction::makeFromBoxedFunction<autocast_kernel<at::kCUDA>>());
}

}  // namespace
}  // namespace myops::layers::activated_linear

constinit const myops::layers::Layer myops::layers::kActivatedLinear{
    .name = activated_linear::kName,
    .node_name = "ActivatedLinearBackward",
    // With `casts`, the activation is rounded to the weight's type.
    .own_schema = "Tensor weight, Tensor? bias=None, int feature_dims=1, bool casts=False",
    .own_tensors = 2,
    .options = 2,
    .compose = activated_linear::compose,
    .has_kernels = activated_linear::has_kernels,
    .forward = activated_linear::forward,
    .backward = activated_linear::backward,
};
