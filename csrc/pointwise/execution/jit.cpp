#include <ATen/ops/allclose.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/atleast_1d.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/Synchronized.h>
#include <myops/pointwise/execution/decompose.h>
#include <myops/pointwise/execution/jit.h>
#include <myops/pointwise/nvrtc/jiterator.h>
#include <myops/pointwise/nvrtc/source.h>

namespace myops::pointwise {

using nvrtc::Given;

constexpr int64_t kMostJitSteps = 20'000;
constexpr int64_t kMostLaunchNumbers = 400;  // A launch holds 4 KiB.
constexpr int64_t kMostAddressedElements = int64_t{1} << 31;
constexpr int64_t kTrialPoints = 64;

// How one routine is called, with these arguments as tensors.
class JitKernel {
 public:
  JitKernel(const Pass& pass, std::vector<Given> given) : given_(std::move(given)) {
    const Routine& routine = *pass.routine;
    const int64_t tensors = std::ranges::count(given_, Given::tensor);
    const int64_t results = routine.result_count();
    has_addresses_ = std::max(tensors, results) > nvrtc::kMostJiteratorTensors;
    if (tensors == 0 || std::ssize(routine.graph.steps()) > kMostJitSteps ||
        std::ssize(given_) + tensors + results > kMostLaunchNumbers) {
      return;
    }
    const nvrtc::Request request{pass.specialization().graph, routine.arguments, given_};
    source_ = has_addresses_ ? source_with_addresses(request) : source_of(request);
  }

  // On first use it is compared with the decomposition.
  bool is_usable(const Pass& pass, c10::Device device) {
    std::call_once(tried_, [&] {
      if (source_.empty()) return;
      try {
        try_out(pass, device);
      } catch (const c10::OutOfMemoryError&) {
        throw;
      } catch (const std::exception& error) {
        source_.clear();
        const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
        const std::string_view reason = torch_error ? torch_error->msg().c_str() : error.what();
        // The jiterator's message has the whole source first, and the compiler's words last.
        TORCH_WARN(pass.formula->op, ": a kernel that was compiled at run time failed its check, ",
                   "so PyTorch's own operators compute it, more slowly: ",
                   reason.substr(reason.size() - std::min<size_t>(reason.size(), 500)));
      }
    });
    return !source_.empty();
  }

  [[nodiscard]] Tensors run(const Pass& pass, at::IntArrayRef sizes, const Tensors& destinations,
                            c10::Device device) const {
    const at::ScalarType wide = pass.computed_type();
    c10::SmallVector<at::Tensor> tensors;
    c10::SmallVector<at::Scalar> numbers;
    for (int i = 0; i < pass.size(); ++i) {
      const auto& [tensor, number] = pass.arguments[i];
      if (given_[i] == Given::number) {
        numbers.emplace_back(tensor.defined() ? tensor.item<double>() : number);
      } else if (given_[i] == Given::tensor) {
        const bool is_kept = tensor.scalar_type() == pass.stored_type() && !has_addresses_;
        // A 0-dim tensor would be rounded to the others' type.
        tensors.push_back(at::atleast_1d(is_kept ? tensor : tensor.to(wide)));
      }
    }
    if (has_addresses_) return run_with_addresses(tensors, numbers, sizes, destinations, device);

    bool needs_wide = false;
    for (int r = 0; r < std::ssize(destinations); ++r) {
      needs_wide = needs_wide || destinations[r].scalar_type() != pass.stored_type() ||
                   destinations[r].sizes() != sizes;
    }
    at::Tensor& smallest = *std::ranges::min_element(tensors, {}, &at::Tensor::numel);
    if (needs_wide) smallest = smallest.to(wide);  // The results have the inputs' widest type.
    Tensors results;
    for (const at::Tensor& result :
         launch(device, static_cast<int>(destinations.size()), tensors, numbers)) {
      if (result.dim() > std::ssize(sizes)) result.squeeze_(0);
      results.push_back(result.sizes() == sizes ? result : result.expand(sizes));
    }
    return results;
  }

 private:
  [[nodiscard]] c10::SmallVector<at::Tensor> launch(
      c10::Device device, int results, const c10::SmallVector<at::Tensor>& tensors,
      const c10::SmallVector<at::Scalar>& numbers) const {
    return nvrtc::jiterator_for(device)(source_, nvrtc::kFunctionName, results, tensors, numbers,
                                        /*returns_by_reference=*/true);
  }

  [[nodiscard]] Tensors run_with_addresses(c10::SmallVector<at::Tensor> tensors,
                                           c10::ArrayRef<at::Scalar> numbers, at::IntArrayRef sizes,
                                           const Tensors& destinations, c10::Device device) const {
    const int64_t count = c10::multiply_integers(sizes);
    if (count > kMostAddressedElements) return {};
    const at::TensorOptions options = tensors[0].options();
    c10::SmallVector<at::Scalar> given{count};
    for (at::Tensor& tensor : tensors) {
      while (tensor.dim() > 0 && tensor.size(0) == 1) tensor = tensor[0];
      tensor = tensor.expand(sizes.slice(sizes.size() - tensor.dim())).contiguous();
      given.append({reinterpret_cast<int64_t>(tensor.const_data_ptr()), tensor.numel()});
    }
    given.append(numbers.begin(), numbers.end());
    Tensors results;
    for (const at::Tensor& destination : destinations) {
      const bool fits = destination.sizes() == sizes && destination.is_contiguous() &&
                        destination.dtype() == options.dtype();
      results.push_back(fits ? destination : at::empty(sizes, options));
      given.emplace_back(reinterpret_cast<int64_t>(results.back().mutable_data_ptr()));
    }
    const int64_t rows = divide_up(count, nvrtc::kIndexRadix);
    const at::Tensor index = at::arange(std::max(rows, nvrtc::kIndexRadix), options);
    std::ignore = launch(
        device, 1, {index.slice(0, 0, rows).unsqueeze(1), index.slice(0, 0, nvrtc::kIndexRadix)},
        given);
    return results;
  }

  // Parameters are positive. The points avoid round numbers, where kinks lie.
  void try_out(const Pass& pass, c10::Device device) const {
    Pass expected = pass;
    Pass actual = expected;
    const at::Tensor points =
        at::arange(1, kTrialPoints + 1, at::device(at::kCPU).dtype(at::kDouble));
    pass.for_each_tensor([&](int i, const at::Tensor& /*tensor*/) {
      const bool is_parameter =
          i >= pass.formula->signature.inputs && i < pass.routine->arguments.arity;
      const at::Tensor wave = points.mul(1.7 + i).sin();
      const bool is_wide = is_parameter && (pass.types().wide_parameters >> i & 1) != 0;
      const at::Tensor sample =
          (is_parameter ? wave.div(2).add(1) : wave.mul(2)).to(is_wide ? at::kFloat : pass.dtype);
      const bool is_number = given_[i] == Given::number;
      expected.arguments[i].tensor = is_number ? sample[0] : sample;
      actual.arguments[i].tensor = is_number ? sample[0] : sample.to(device);
    });
    const Tensors references = decompose_unsummed(expected, at::kCPU);
    Tensors destinations;
    for (const at::Tensor& reference : references)
      destinations.push_back(reference.new_empty(kTrialPoints, device));
    const Tensors results = run(actual, kTrialPoints, destinations, device);
    const double tolerance = pass.dtype == at::kDouble ? 1e-8 : 1e-3;
    for (size_t r = 0; r < results.size(); ++r) {
      const auto typical = references[r].nan_to_num(0, 0, 0).abs().mean().item<double>();
      TORCH_CHECK(
          at::allclose(results[r].cpu(), references[r], tolerance, tolerance * (1 + typical),
                       /*equal_nan=*/true),
          "its results differ from theirs");
    }
  }

  std::vector<Given> given_;
  bool has_addresses_ = false;
  std::string source_;  // Empty if the decomposition serves.
  std::once_flag tried_;
};

class JitKernels {
 public:
  c10::Synchronized<std::map<std::vector<Given>, JitKernel>> by_arguments;
};

std::shared_ptr<JitKernels> make_jit_kernels() { return std::make_shared<JitKernels>(); }

Tensors run_jit(const Pass& pass, const Layout<int64_t>& layout, const Tensors& destinations,
                c10::Device device) {
  if (nvrtc::jiterator_for(device) == nullptr) return {};
  std::vector<Given> given;
  for (int i = 0; i < pass.size(); ++i) {
    const at::Tensor& tensor = pass.arguments[i].tensor;
    const bool is_tensor = tensor.defined() && tensor.device() == device;
    given.push_back(!pass.routine->reads[i] ? Given::unread
                    : is_tensor             ? Given::tensor
                                            : Given::number);
  }
  JitKernel& kernel = *pass.specialization().jit_kernels->by_arguments.withLock(
      [&](auto& all) { return &all.try_emplace(given, pass, given).first->second; });
  const c10::DeviceGuard guard(device);
  return kernel.is_usable(pass, device) ? kernel.run(pass, layout.sizes, destinations, device)
                                        : Tensors{};
}

}  // namespace myops::pointwise
