// The schemas of roi_align, its checks, and its kernels below autograd.
#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <myops/detection/roi_align/cpu.h>
#include <myops/detection/roi_align/cuda_bodies.h>
#include <myops/runtime/cuda/kernel.h>
#include <myops/runtime/tensors.h>
#include <torch/library.h>

namespace myops::detection::roi {
namespace {

using at::Tensor;
using c10::SymInt;
using Key = c10::DispatchKey;

constexpr const char* kName = "myops::roi_align";
constexpr int64_t kLargestSamplingRatio = 4096;

struct Settings {
  double spatial_scale;
  int64_t sampling_ratio;
  bool aligned;
};

void check(const Tensor& input, const Tensor& rois, const Settings& settings) {
  check_dense(input, kName, "input");
  check_dense(rois, kName, "boxes");
  TORCH_CHECK(input.dim() == 4, kName, ": input must have the shape [N, C, H, W], but got ",
              input.sym_sizes());
  TORCH_CHECK(is_supported_float(input.scalar_type()), kName,
              ": input must be float32, float64, float16 or bfloat16, but it is ",
              name_of(input.scalar_type()));
  TORCH_CHECK(rois.dim() == 2 && rois.sym_size(1) == 5, kName,
              ": boxes must have the shape [K, 5], but got ", rois.sym_sizes());
  TORCH_CHECK(!rois.is_complex(), kName, ": boxes must be real, but they are ",
              name_of(rois.scalar_type()));
  TORCH_CHECK(input.device() == rois.device(), kName, ": input is on ", input.device(),
              ", but boxes are on ", rois.device());
  TORCH_CHECK_VALUE(std::isfinite(settings.spatial_scale), kName,
                    ": spatial_scale must be finite, but got ", settings.spatial_scale);
  TORCH_CHECK_VALUE(settings.sampling_ratio <= kLargestSamplingRatio, kName,
                    ": sampling_ratio must be at most ", kLargestSamplingRatio, ", but got ",
                    settings.sampling_ratio);
}

template <Key kKey>
Tensor make_result(c10::SymIntArrayRef sizes, at::TensorOptions options, bool channels_last) {
  const auto format = channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
  Tensor result = at::empty_symint(sizes, options, format);
  if (kKey == Key::CPU) advise_huge_pages(result);
  return result;
}

bool is_small(const Array& array) {
  constexpr int64_t kLimit = 1 << 29;  // Leaves room for the geometry's margins.
  double reach = 0;
  double count = 1;
  for (int axis = 0; axis < 4; ++axis) {
    reach += static_cast<double>(array.sizes[axis]) * static_cast<double>(array.strides[axis]);
    count *= static_cast<double>(array.sizes[axis] > 0 ? array.sizes[axis] : 1);
  }
  return reach < 4.0 * kLimit && count < kLimit;
}

void launch(cuda::Pass pass, const Pooling& pooling, c10::Device device) {
  const int64_t threads = threads_of(pass, pooling);
  if (threads == 0) return;
  const bool counts_in_32_bits = is_small(pooling.map) && is_small(pooling.pooled);
  const std::string body =
      c10::str("detection::cuda::Body<detection::cuda::Pass{", static_cast<int>(pass), "}, ",
               myops::cuda::kTypeNames[static_cast<int>(pooling.type)],
               pooling.boxes_are_double ? ", double" : ", float",
               counts_in_32_bits && !pooling.boxes_are_double ? ", int32_t>" : ", int64_t>");
  myops::cuda::Kernel::of({"roi_align", "detection/roi_align/cuda_bodies.h", body})
      .launch(device, divide_up(threads, kThreadsPerBlock), pooling);
}

template <Key kKey>
void run(cuda::Pass pass, const Tensor& map, const Tensor& pooled, const Tensor& rois,
         const Settings& settings) {
  const bool wide = rois.scalar_type() == at::kDouble || pooled.scalar_type() == at::kDouble;
  const Tensor boxes = rois.to(wide ? at::kDouble : at::kFloat).contiguous();
  const Pooling pooling{array_of(map, data_of(map, kName)),
                        array_of(pooled, data_of(pooled, kName)),
                        element_type_of(pooled.scalar_type()),
                        data_of(boxes, kName),
                        wide,
                        settings.spatial_scale,
                        static_cast<int>(std::max<int64_t>(settings.sampling_ratio, 0)),
                        settings.aligned};
  if constexpr (kKey == Key::CPU) {
    (pass == cuda::Pass::pool ? cpu::pool : cpu::spread)(pooling);
  } else {
    launch(pass, pooling, map.device());
  }
}

template <Key kKey>
Tensor forward(const Tensor& input, const Tensor& rois, double spatial_scale, SymInt height,
               SymInt width, int64_t sampling_ratio, bool aligned) {
  const Settings settings{spatial_scale, sampling_ratio, aligned};
  check(input, rois, settings);
  TORCH_CHECK_VALUE(height >= 1 && width >= 1, kName,
                    ": the output size must be at least 1, but got ", height, " by ", width);
  Tensor pooled =
      make_result<kKey>({rois.sym_size(0), input.sym_size(1), std::move(height), std::move(width)},
                        input.options(), is_channels_last(input));
  if constexpr (kKey != Key::Meta) run<kKey>(cuda::Pass::pool, input, pooled, rois, settings);
  return pooled;
}

template <Key kKey>
Tensor backward(const Tensor& gradient, const Tensor& rois, double spatial_scale, SymInt images,
                SymInt height, SymInt width, int64_t sampling_ratio, bool aligned,
                bool channels_last) {
  const Settings settings{spatial_scale, sampling_ratio, aligned};
  check(gradient, rois, settings);
  TORCH_CHECK(gradient.sym_size(0).sym_eq(rois.sym_size(0)).expect_true(__FILE__, __LINE__) &&
                  gradient.sym_size(2) >= 1 && gradient.sym_size(3) >= 1,
              kName, ": a gradient of shape ", gradient.sym_sizes(), " does not fit the boxes");
  const at::ScalarType type = gradient.scalar_type();
  const Tensor map = make_result<kKey>(
      {std::move(images), gradient.sym_size(1), std::move(height), std::move(width)},
      gradient.options().dtype(kKey == Key::CUDA ? compute_type(type) : type), channels_last);
  const bool scatters = kKey == Key::CUDA && !at::globalContext().deterministicAlgorithms();
  if (scatters) map.zero_();
  if constexpr (kKey != Key::Meta) {
    run<kKey>(scatters ? cuda::Pass::scatter : cuda::Pass::gather, map, gradient, rois, settings);
  }
  return map.to(type);
}

// Other devices borrow the CPU's kernels.
void through_the_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto first = stack->end() - std::ssize(op.schema().arguments());
  const Tensor input = first[0].toTensor();
  check(input, first[1].toTensor(), {});
  first[0] = input.cpu();
  first[1] = first[1].toTensor().cpu();
  op.callBoxed(stack);
  stack->back() = stack->back().toTensor().to(input.device());
}

template <Key kKey>
void attach(torch::Library& library) {
  library.impl("roi_align", forward<kKey>);
  library.impl("_roi_align_backward", backward<kKey>);
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  library.def(
      "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
      "SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor",
      {at::Tag::pt2_compliant_tag});
  library.def(
      "_roi_align_backward(Tensor grad, Tensor rois, float spatial_scale, SymInt images, "
      "SymInt height, SymInt width, int sampling_ratio, bool aligned, bool channels_last) -> "
      "Tensor",
      {at::Tag::pt2_compliant_tag});
}

TORCH_LIBRARY_IMPL(myops, CPU, library) { attach<Key::CPU>(library); }
TORCH_LIBRARY_IMPL(myops, CUDA, library) { attach<Key::CUDA>(library); }
TORCH_LIBRARY_IMPL(myops, Meta, library) { attach<Key::Meta>(library); }
TORCH_LIBRARY_IMPL(myops, CompositeExplicitAutograd, library) {
  for (const char* name : {"roi_align", "_roi_align_backward"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<through_the_cpu>());
  }
}

}  // namespace
}  // namespace myops::detection::roi
