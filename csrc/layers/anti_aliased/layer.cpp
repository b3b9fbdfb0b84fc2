// myops::anti_aliased: a formula applied at twice the sampling rate, between two low-pass filters.
#include <ATen/ops/arange.h>
#include <ATen/ops/conv1d.h>
#include <ATen/ops/conv_transpose1d.h>
#include <ATen/ops/kaiser_window.h>
#include <ATen/ops/replication_pad1d.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>
#include <myops/layers/anti_aliased/cpu.h>
#include <myops/layers/layer.h>
#include <myops/pointwise/autograd/evaluate.h>
#include <myops/pointwise/cuda/run.h>
#include <myops/pointwise/execution/job.h>
#include <myops/runtime/dispatch_keys.h>
#include <torch/library.h>

#include <numbers>

namespace myops::layers::anti_aliased {
namespace {

using at::Tensor;
using pointwise::Pass;

constexpr const char* kName = "myops::anti_aliased";
constexpr generator::Body kCudaBody{"layers/anti_aliased/cuda_body.h",
                                    "layers::anti_aliased::CudaBody"};
constexpr int kMostInputsOnCuda = 3;  // More would not fit in shared memory.

// BigVGAN's Kaiser-windowed sinc, which cuts off at a quarter of the doubled rate. Its models were
// trained with these taps as float32 arithmetic gives them.
const Filters& usual_filters() {
  static const Filters filters = [] {
    const Unwatched unwatched;
    constexpr double kHalfWidth = 0.3;
    constexpr double kAttenuation =
        2.285 * (kTaps / 2.0 - 1) * std::numbers::pi * 4 * kHalfWidth + 7.95;
    const auto options = at::device(at::kCPU).dtype(at::kFloat);
    const Tensor window =
        at::kaiser_window(kTaps, /*periodic=*/false, 0.1102 * (kAttenuation - 8.7), options);
    const Tensor taps = window.mul(at::arange(kTaps, options).sub((kTaps - 1) / 2.0).div(2).sinc());
    Filters made{};
    const Tensor normalised = taps.div(taps.sum());
    std::copy_n(normalised.const_data_ptr<float>(), kTaps, made.usual);
    return made;
  }();
  return filters;
}

void check_rank(const Tensor& x) {
  TORCH_CHECK(x.dim() == 3, kName,
              ": the input must have the shape [batch, channels, time], but it has ",
              x.sym_sizes());
}

Pass checked_pass(const LayerCall& call) {
  const formula::Signature& signature = call.formula->signature;
  call.check_arguments(signature.size, signature.inputs);
  const Tensor& first = call.tensors[0];
  check_rank(first);
  Pass pass = call.pass();
  pass.for_each_tensor([&](int i, const Tensor& tensor) {
    const c10::SymIntArrayRef sizes = tensor.sym_sizes();
    if (i < signature.inputs) {
      TORCH_CHECK(sizes == first.sym_sizes(), kName,
                  ": the inputs must have one shape, but they have ", first.sym_sizes(), " and ",
                  sizes);
      return;
    }
    bool fits = sizes.size() <= 3;
    for (int64_t axis = -1; fits && axis >= -std::ssize(sizes); --axis) {
      fits = tensor.sym_size(axis) == 1 ||
             (axis < -1 && tensor.sym_size(axis) == first.sym_size(axis));
    }
    TORCH_CHECK(fits, kName, ": ", call.formula->name_of(i),
                " may vary by batch and by channel, as [C, 1] does, ", "but it has the shape ",
                sizes, " and the input has ", first.sym_sizes());
  });
  const c10::Device device = common_device(pass);
  for (const int which : {0, 1}) {
    const Tensor& filter = call.own(which);
    if (!filter.defined()) continue;
    const char* name = which == 0 ? "up_filter" : "down_filter";
    TORCH_CHECK(filter.dim() > 0 && filter.sym_numel() == filter.sym_size(-1) &&
                    filter.sym_numel() >= 2 - which,
                kName, ": ", name, " must be one row of at least ", 2 - which,
                " taps, but it has the shape ", filter.sym_sizes());
    TORCH_CHECK(is_supported_float(filter.scalar_type()) && filter.device() == device, kName, ": ",
                name, " must be a floating-point tensor on ", device, ", but it is ",
                name_of(filter.scalar_type()), " on ", filter.device());
  }
  return pass;
}

// `size` would fix the other sizes of a traced tensor too.
int64_t channels_of(const Tensor& x) { return x.sym_size(1).guard_int(__FILE__, __LINE__); }

// As the weight of a convolution of each channel.
Tensor weight_of(const Tensor& given, const Tensor& x) {
  Tensor filter = given;
  if (!filter.defined()) {
    std::vector<Tensor> taps;  // A tracer can see these, and could not see a table being copied.
    for (const float tap : usual_filters().usual)
      taps.push_back(at::scalar_tensor(tap, x.options()));
    filter = at::stack(taps);
  }
  return filter.to(x.scalar_type()).reshape({1, 1, -1}).expand({channels_of(x), 1, -1});
}

Tensor upsampled(const Tensor& x, const Tensor& filter) {
  const Tensor weight = weight_of(filter, x);
  const int64_t taps = weight.sym_size(2).guard_int(__FILE__, __LINE__);
  const int64_t pad = taps / 2 - 1;
  const Tensor spread = at::conv_transpose1d(at::replication_pad1d(x, {pad, pad}), weight.mul(2),
                                             {}, /*stride=*/2, 0, 0, channels_of(x));
  return spread.narrow_symint(2, 3 * pad, 2 * x.sym_size(2));
}

Tensor downsampled(const Tensor& x, const Tensor& filter) {
  const Tensor weight = weight_of(filter, x);
  const int64_t taps = weight.sym_size(2).guard_int(__FILE__, __LINE__);
  return at::conv1d(at::replication_pad1d(x, {(taps - 1) / 2, taps / 2}), weight, {}, /*stride=*/2,
                    at::IntArrayRef{0}, 1, channels_of(x));
}

Tensor compose(const LayerCall& call) {
  Pass pass = checked_pass(call);
  if (pointwise::known_equal(call.tensors[0].sym_numel(), 0)) return evaluate(pass)[0].contiguous();
  for (int i = 0; i < call.formula->signature.inputs; ++i) {
    pass.arguments[i].tensor = upsampled(call.tensors[i].to(compute_type(pass.dtype)), call.own(0));
  }
  pass.result_specs = {pointwise::kAsWideValue};
  return downsampled(evaluate(pass)[0], call.own(1)).to(pass.dtype).contiguous();
}

// On CUDA one kernel gives every gradient, and stores those that are wanted.
const pointwise::Routine& whole_backward_of(const pointwise::Formula& formula) {
  std::vector<int> all(formula.signature.size);
  std::iota(all.begin(), all.end(), 0);
  return formula.value.derive({pointwise::Derivation::Kind::backward, all, {0}});
}

bool has_kernels(Target target, const LayerCall& call) {
  const auto is_usual = [](const Tensor& filter) {
    return !filter.defined() ||
           (filter.sym_numel() == kTaps && !(filter.requires_grad() && at::GradMode::is_enabled()));
  };
  return is_usual(call.own(0)) && is_usual(call.own(1)) && !call.formula->in_float64 &&
         call.formula->shapes.is_pointwise() &&
         (target == Target::cpu || call.formula->signature.inputs <= kMostInputsOnCuda);
}

// `results` are the routine's. Those of parameters are contiguous, and of the type computed in.
void run(Target target, const LayerCall& call, const Pass& pass, at::TensorList results) {
  const Tensor& first = call.tensors[0];
  const auto ready = [&](const Tensor& filter) {
    return filter.defined() ? filter.to(compute_type(pass.dtype)).contiguous() : filter;
  };
  const Tensor up = ready(call.own(0));
  const Tensor down = ready(call.own(1));
  Filters filters = usual_filters();
  if (up.defined()) filters.up = data_of(up, kName);
  if (down.defined()) filters.down = data_of(down, kName);

  const bool is_whole = target == Target::cuda && !pass.routine->is_value();
  const pointwise::Specialization& specialized =
      is_whole ? whole_backward_of(*call.formula).specialized(pass.types()) : pass.specialization();
  pointwise::Job job(pass, specialized, first.device());
  const int inputs = call.formula->signature.inputs;
  for (int r = 0; r < std::ssize(results); ++r) {
    job.set_result(is_whole ? pass.result_specs[r] : r, results[r], pass.result_specs[r] >= inputs);
  }
  pointwise::Plan& plan = job.unmerged_plan(first.sizes());
  if (target == Target::cpu) return run_on_cpu(plan, specialized.cpu_method(), filters, inputs);

  const int64_t tiles =
      divide_up(plan.sizes[0], outputs_per_block(size_of(compute_type(plan.storage))));
  const int64_t places[] = {tiles * (kThreadsPerBlock / kWarp), plan.sizes[1], plan.sizes[2]};
  const pointwise::cuda::PartialSums sums(plan, places, first.device());
  specialized.kernels->of(kCudaBody).launch(
      first.device(), tiles * plan.sizes[1] * plan.sizes[2],
      Rows{plan.sizes[0], Divider(tiles), Divider(plan.sizes[1]), filters},
      std::span(plan.operands, plan.operand_count()));
  sums.finish();
}

Tensor forward(Target target, const LayerCall& call) {
  const Pass pass = checked_pass(call);
  const Tensor& first = call.tensors[0];
  Tensor result = first.new_empty_symint(
      first.sym_sizes(),
      at::device(target == Target::meta ? at::kMeta : first.device()).dtype(pass.dtype));
  if (target == Target::cpu) advise_huge_pages(result);
  if (target != Target::meta && result.numel() > 0) run(target, call, pass, result);
  return result;
}

void backward(Target target, const LayerCall& call, const Tensor& gradient,
              at::TensorList gradients) {
  const Pass value = checked_pass(call);
  check_fit(!gradients[call.listed()].defined() && !gradients.back().defined() &&
                gradient.sizes() == call.tensors[0].sizes() &&
                gradient.device() == call.tensors[0].device(),
            kName);
  pointwise::Tensors into(gradients.begin(), gradients.begin() + call.listed());
  const Pass pass = backward_of(value, gradient, into);
  pointwise::Tensors results;
  for (size_t r = 0; r < into.size(); ++r) {
    const bool is_direct = pass.result_specs[r] < call.formula->signature.inputs
                               ? into[r].scalar_type() == pass.dtype
                               : into[r].scalar_type() == compute_type(pass.dtype) &&
                                     into[r].is_contiguous() &&
                                     into[r].device() == gradient.device();
    const auto options = gradient.options().dtype(compute_type(pass.dtype));
    results.push_back(is_direct ? into[r] : gradient.new_empty(into[r].sizes(), options));
  }
  if (gradient.numel() > 0) run(target, call, pass, results);
  for (size_t r = 0; r < into.size(); ++r) {
    if (gradient.numel() == 0) results[r].zero_();
    if (!results[r].is_same(into[r])) into[r].copy_(results[r]);
  }
}

// For a module whose activation has a hook, and so must be called between the two.
template <auto kResample>
Tensor resample(const Tensor& x) {
  check_rank(x);
  const NoAutocast no_autocast;
  return kResample(x, Tensor());
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  library.def("_upsample(Tensor self) -> Tensor", resample<upsampled>);
  library.def("_downsample(Tensor self) -> Tensor", resample<downsampled>);
}

}  // namespace

}  // namespace myops::layers::anti_aliased

constinit const myops::layers::Layer myops::layers::kAntiAliased{
    .name = anti_aliased::kName,
    .node_name = "AntiAliasedBackward",
    .own_schema = "Tensor? up_filter=None, Tensor? down_filter=None",
    .own_tensors = 2,
    .options = 0,
    .compose = anti_aliased::compose,
    .has_kernels = anti_aliased::has_kernels,
    .forward = anti_aliased::forward,
    .backward = anti_aliased::backward,
};
