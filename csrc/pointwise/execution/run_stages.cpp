#include <myops/pointwise/cpu/rows.h>
#include <myops/pointwise/execution/lengths.h>
#include <myops/pointwise/execution/staged.h>

namespace myops::pointwise {
namespace {

using formula::Axes;
using Result = formula::Stage::Result;

// The formula's parameters of rows that have one value for each row in this pass.
uint64_t invariant_arguments(const Pass& pass) {
  uint64_t invariant = pass.formula->parameters_of_rows;
  const auto drop = [&](int position) {
    if (position < formula::kMaxArguments) invariant &= ~(uint64_t{1} << position);
  };
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    if (count_along<int64_t>(tensor.sizes(), pass.formula->shapes.axes) != 1) drop(position);
  });
  const std::vector<int>& gradients_in = pass.routine->gradients_in;
  for (size_t r = 0; r < gradients_in.size(); ++r) {
    if (pass.result_specs[r] != gradients_in[r]) drop(gradients_in[r]);
  }
  return invariant;
}

class StagedPass {
 public:
  StagedPass(const Pass& pass, const Layout<int64_t>& layout, const Tensors& results,
             c10::Device device, bool on_cuda)
      : pass_(pass),
        layout_(layout),
        device_(device),
        on_cuda_(on_cuda),
        staged_(pass.routine->staged(pass.types(), invariant_arguments(pass), !on_cuda)),
        stages_(*staged_.stages),
        values_(pass),
        outputs_(staged_.outputs) {
    for (size_t r = 0; r < results.size(); ++r) outputs_[staged_.results[r]] = results[r];
    for (const auto& [operation, axes, extent] : stages_.shape_values) {
      values_.arguments.push_back(
          operation == formula::Operation::index
              ? Argument{index_along(pass, layout.sizes, axes, options())}
              : Argument{{}, static_cast<double>(length_along(pass, layout.sizes, axes, extent))});
    }
  }

  // False if the rows do not allow it.
  bool run_by_rows() {
    const auto length = count_along<int64_t>(layout_.sizes, stages_.axes);
    if (!stages_.has_one_kind_of_row || length == 1 || !lies_in_rows()) return false;
    for (const auto& part : staged_.parts) {
      for (const Result& result : part.stage.results) {
        if (result.kind == Result::sum && divisor_of(result, layout_.sizes) != 1) return false;
      }
    }
    Job job(values_, staged_.outputs, device_);
    if (stages_.needs_whole_range) job.keep_subnormals();
    for (int r = 0; r < staged_.outputs; ++r) {
      if (outputs_[r].defined()) job.set_result(r, outputs_[r], is_summed(r));
    }
    Plan* const plan = job.plan_of_rows(layout_, stages_.axes);
    if (plan == nullptr) return false;
    if (on_cuda_) return cuda::run_rows(*plan, *staged_.row_kernels, device_);
    if (length > cpu::kLongestRow) return false;
    std::vector<cpu::RowStage> wanted;
    wanted.reserve(staged_.parts.size());
    for (const auto& [stage, is_wanted, specialized] : staged_.parts)
      wanted.push_back({stage, is_wanted, specialized.cpu_method()});
    cpu::run_rows(*plan, stages_, wanted);
    return true;
  }

  void run_one_by_one() {
    values_.arguments.resize(stages_.varies.size());
    for (const auto& part : staged_.parts) run(part);
  }

 private:
  // They are the last axes, or the fastest in memory.
  [[nodiscard]] bool lies_in_rows() const {
    const auto* fastest =
        std::ranges::find_if(layout_.order, [&](int axis) { return layout_.sizes[axis] != 1; });
    return (stages_.axes & (stages_.axes + 1)) == 0 ||
           is_among(stages_.axes, *fastest, layout_.rank());
  }

  [[nodiscard]] at::TensorOptions options() const {
    return at::device(device_).dtype(pass_.computed_type());
  }

  [[nodiscard]] bool is_summed(int output) const {
    return !has_shape(outputs_[output], layout_.sizes);
  }

  // Of the sum of a reduction's terms, if they have these sizes.
  [[nodiscard]] double divisor_of(const Result& result, at::IntArrayRef sizes) const {
    const auto terms = static_cast<double>(count_along<int64_t>(sizes, result.axes));
    if (result.kind == Result::mean) return terms;
    return terms /
           static_cast<double>(length_along(pass_, layout_.sizes, result.axes, result.extent));
  }

  [[nodiscard]] Shape<int64_t> reduced(Shape<int64_t> sizes, Axes axes) const {
    for (int axis = 0; axis < layout_.rank(); ++axis) {
      if (is_among(axes, axis, layout_.rank())) sizes[axis] = 1;
    }
    return sizes;
  }

  // A stage has the shape of its sources, unless it must fill an output.
  [[nodiscard]] Shape<int64_t> sizes_of(const formula::Stage& stage, const Pass& sources) const {
    if (std::ranges::count(stage.results, Result::output, &Result::kind) > 0) {
      return reduced(layout_.sizes, stages_.axes & ~stage.varies);
    }
    Shape<int64_t> sizes = broadcast_shape<int64_t>(sources);
    sizes.insert(sizes.begin(), layout_.rank() - sizes.size(), 1);
    return sizes;
  }

  void run(const StagedRoutine::Part& part) {
    const formula::Stage& stage = part.stage;
    Pass sources{pass_.formula, pass_.routine, {}, {}, pass_.dtype};
    for (const int value : stage.sources) sources.arguments.push_back(values_.arguments[value]);
    const Layout<int64_t> layout = layout_.resized(sizes_of(stage, sources));
    Job job(sources, static_cast<int>(stage.results.size()), device_);
    if (stages_.needs_whole_range) job.keep_subnormals();
    for (int r = 0; r < std::ssize(stage.results); ++r) {
      const Result& result = stage.results[r];
      if (!part.is_wanted[r]) continue;
      if (result.kind == Result::output) {
        job.set_result(r, outputs_[result.target], is_summed(result.target));
        continue;
      }
      const bool sums = result.kind == Result::sum || result.kind == Result::mean;
      const auto own = layout.resized(reduced(layout.sizes, sums ? result.axes : 0));
      at::Tensor& value = values_.arguments[result.target].tensor;
      value = allocate(own.sizes, own.strides, pass_.computed_type(), device_);
      job.set_result(r, value, sums, sums ? divisor_of(result, layout.sizes) : 1);
    }
    job.run(layout, part.specialized, on_cuda_);
    for (int r = 0; r < std::ssize(stage.results); ++r) {
      const Result& result = stage.results[r];
      if (!part.is_wanted[r] || result.kind != Result::amax) continue;
      at::Tensor& value = values_.arguments[result.target].tensor;
      const at::DimVector dims = dims_of(result.axes, value.dim());
      if (!dims.empty()) value = value.amax(dims, /*keepdim=*/true);
    }
  }

  const Pass& pass_;
  const Layout<int64_t>& layout_;
  c10::Device device_;
  bool on_cuda_;
  const StagedRoutine& staged_;
  const formula::Stages& stages_;
  Pass values_;  // Its arguments are the stages' values.
  Tensors outputs_;
};

}  // namespace

void run_stages(const Pass& pass, const Layout<int64_t>& layout, const Tensors& results,
                c10::Device device, bool on_cuda) {
  StagedPass staged(pass, layout, results, device, on_cuda);
  if (!staged.run_by_rows()) staged.run_one_by_one();
}

}  // namespace myops::pointwise
