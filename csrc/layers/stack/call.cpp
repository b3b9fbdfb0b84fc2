#include <ATen/core/dispatch/Dispatcher.h>
#include <myops/layers/layer.h>
#include <myops/layers/stack/call.h>
#include <myops/runtime/dispatch_keys.h>

#include <algorithm>
#include <numeric>

namespace myops::layers::stack {
namespace {

using pointwise::Derivation;

// Checks a call's shapes while it describes them.
class NetworkWriter {
 public:
  NetworkWriter(const Call& call, at::TensorList gradients)
      : call_(call), first_(call.tensors[call.steps[0].places[0]]) {
    if (first_.dim() < 2 || first_.numel() == 0) return;
    const int64_t rows = first_.size(0);
    network_ = {element_type_of(first_.scalar_type()),
                static_cast<int>(rows),
                first_.numel() / rows / first_.size(-1),
                {},
                {}};
    fits_ = first_.scalar_type() == at::kFloat || first_.scalar_type() == at::kDouble;
    for (size_t i = 0; i < call.tensors.size(); ++i)
      add_argument(i, gradients.empty() ? at::Tensor() : gradients[i]);
    for (const Call::Step& step : call.steps) {
      if (fits_) step.formula ? add_formula(step) : add_linear(step.places);
    }
    fits_ = fits_ && std::ranges::count(is_read_, false) == 1;  // Only the last result is unread.
  }

  std::optional<Network> finish() && {
    return fits_ ? std::optional(std::move(network_)) : std::nullopt;
  }

 private:
  void add_argument(size_t i, const at::Tensor& gradient) {
    Place& place = network_.places.emplace_back(Place{.number = call_.numbers[i]});
    const at::Tensor& tensor = call_.tensors[i];
    if (!tensor.defined()) return;
    fits_ = fits_ && tensor.scalar_type() == first_.scalar_type() && tensor.numel() > 0;
    place.width = tensor.dim() > 0 ? tensor.size(-1) : 1;
    place.data = data_of(tensor, kName);
    place.needs_gradient = gradient.defined();
    if (gradient.defined()) place.gradient = gradient.mutable_data_ptr();
  }

  // A place is used as rows always, or never.
  const Place& use(int index, bool as_rows) {
    Place& place = network_.places[index];
    if (index < std::ssize(call_.tensors) && !is_read_[index] && as_rows) {
      const at::Tensor& tensor = call_.tensors[index];
      const auto leading = [](const at::Tensor& x) { return x.sizes().slice(0, x.dim() - 1); };
      place.has_rows = tensor.defined() && tensor.dim() > 0 && leading(tensor) == leading(first_);
    }
    is_read_[index] = true;
    fits_ = fits_ && place.has_rows == as_rows;
    return place;
  }

  void add_result(Step step, int64_t width) {
    const bool needs_gradient = std::ranges::any_of(
        step.sources, [&](Source source) { return network_.places[source.place].needs_gradient; });
    network_.places.push_back({.has_rows = true, .width = width, .needs_gradient = needs_gradient});
    network_.steps.push_back(std::move(step));
  }

  void add_linear(const std::vector<int>& places) {
    const int64_t width = use(places[0], /*as_rows=*/true).width;
    use(places[1], /*as_rows=*/false);
    if (!fits_) return;
    const at::Tensor& weight = call_.tensors[places[1]];
    fits_ = weight.defined() && weight.dim() == 2 && weight.size(1) == width;
    if (fits_) add_result({{{places[0]}, {places[1]}}}, weight.size(0));
  }

  void add_formula(const Call::Step& given) {
    const pointwise::Formula& formula = *given.formula;
    const std::vector<int>& places = given.places;
    const int64_t width = network_.places[places[0]].width;
    Derivation rows{Derivation::Kind::taylor, {}, {call_.rows.begin(), call_.rows.end()}};
    Step step;
    for (int i = 0; i < formula.signature.size; ++i) step.sources.push_back({places[i]});
    for (int i = 0; i < formula.signature.inputs; ++i) {
      const bool is_as_wide = use(places[i], /*as_rows=*/true).width == width;
      fits_ = fits_ && is_as_wide && std::ranges::count(places, places[i]) == 1;
      rows.arguments.push_back(i);
      for (int row = 1; row < network_.rows; ++row) step.sources.push_back({places[i], row});
    }
    for (int i = formula.signature.inputs; i < std::ssize(places); ++i) {
      if (i >= formula.signature.size) step.sources.push_back({places[i]});
      const int64_t own = use(places[i], /*as_rows=*/false).width;
      if (!fits_) return;
      const at::Tensor& tensor = call_.tensors[places[i]];
      fits_ = (own == 1 || own == width) &&
              (!tensor.defined() || (tensor.numel() == own && tensor.dim() < first_.dim()));
    }
    fits_ = fits_ && formula.shapes.is_pointwise() && formula.domain.empty() &&
            (!formula.in_float64 || network_.type == ElementType::float64);
    if (!fits_) return;
    const formula::Types types{network_.type, 0, formula.in_float64};
    const pointwise::Routine& routine = formula.value.derive(rows);
    check_fit(routine.result_count() == network_.rows &&
                  routine.arguments.count == std::ssize(step.sources),
              kName);
    const pointwise::Specialization& specialized = routine.specialized(types);
    step.forward = specialized.cpu_method();
    std::vector<int> in_order(network_.rows);  // Older versions of Clang cannot compile views.
    std::iota(in_order.begin(), in_order.end(), 0);
    fits_ = results_of(specialized, step.forward) == in_order;
    add_backward(routine, types, step);
    add_result(std::move(step), width);
  }

  void add_backward(const pointwise::Routine& routine, formula::Types types, Step& step) const {
    Derivation backward{Derivation::Kind::backward};
    for (int i = 0; i < std::ssize(step.sources); ++i) {
      if (network_.places[step.sources[i].place].needs_gradient) backward.arguments.push_back(i);
    }
    if (backward.arguments.empty()) return;
    for (int row = 0; row < network_.rows; ++row) backward.results.push_back(row);
    const pointwise::Specialization& specialized = routine.derive(backward).specialized(types);
    step.backward = specialized.cpu_method();
    for (const int result : results_of(specialized, step.backward))
      step.gradients_in.push_back(result < 0 ? -1 : backward.arguments[result]);
  }

  // For each result of the loop, which of the routine's it is, or -1.
  static std::vector<int> results_of(const pointwise::Specialization& specialized,
                                     pointwise::cpu::Method method) {
    std::vector<int> results(method.schedules->graph.results().size(), -1);
    for (int r = 0; r < std::ssize(specialized.graph.results()); ++r)
      results[specialized.compiled != nullptr ? specialized.results[r] : r] = r;
    return results;
  }

  const Call& call_;
  const at::Tensor& first_;
  Network network_ = {};
  std::vector<bool> is_read_ = std::vector<bool>(call_.tensors.size() + call_.steps.size());
  bool fits_ = false;
};

}  // namespace

Call::Call(c10::ArrayRef<c10::IValue> given)
    : rows(given[2].toIntVector()), numbers(given[4].toDoubleVector()) {
  for (const c10::IValue& value : given[3].toListRef())
    tensors.push_back(layer_tensor(value, kName));
  check_fit(tensors.size() == numbers.size(), kName);
  const std::vector<int64_t> program = given[1].toIntVector();
  auto next = program.begin();
  const auto take = [&](int64_t end) {
    check_fit(next != program.end() && *next >= 0 && *next < end, kName);
    return static_cast<int>(*next++);
  };
  for (const c10::IValue& name : given[0].toListRef()) {
    Step step{name.toStringRef(), nullptr, std::vector<int>(take(std::ssize(program)))};
    for (int& place : step.places) place = take(std::ssize(tensors) + std::ssize(steps));
    if (!step.op.empty()) step.formula = formula_of_layer(step.op, kName);
    check_fit(step.formula ? std::ssize(step.places) >= std::max(step.formula->signature.size, 1)
                           : step.places.size() == 2,
              kName);
    steps.push_back(std::move(step));
  }
  check_fit(!steps.empty() && next == program.end() && tensors[steps[0].places[0]].defined(),
            kName);
}

at::Tensor Call::compose() const {
  static const auto taylor_rows =
      c10::Dispatcher::singleton().findSchemaOrThrow(kTaylorRows.name, "");
  const NoAutocast no_autocast;
  std::vector<at::Tensor> places = tensors;
  std::vector<const Step*> last_readers(tensors.size() + steps.size());
  for (const Step& step : steps) {
    for (const int place : step.places) last_readers[place] = &step;
  }
  for (const Step& step : steps) {
    if (step.formula) {
      c10::List<std::optional<at::Tensor>> arguments;
      std::vector<double> own;
      for (const int place : step.places) {
        const bool is_number = !places[place].defined();
        arguments.push_back(is_number ? std::nullopt : std::optional(places[place]));
        own.push_back(is_number ? numbers[place] : 0);
      }
      torch::jit::Stack stack{step.op, std::move(arguments), std::move(own), rows};
      taylor_rows.callBoxed(stack);
      places.push_back(stack.back().toTensor());
    } else {
      const at::Tensor& input = places[step.places[0]];
      const at::Tensor& weight = places[step.places[1]];
      check_fit(input.defined() && input.dim() > 1 && weight.defined() && weight.dim() == 2, kName);
      std::vector<c10::SymInt> shape = input.sym_sizes().vec();
      shape.back() = weight.sym_size(0);
      // matmul would choose between one product and many by which side requires a gradient.
      places.push_back(input.flatten(0, -2).mm(weight.t()).view_symint(shape));
    }
    for (const int place : step.places) {
      if (last_readers[place] == &step) places[place].reset();
    }
  }
  return places.back();
}

std::optional<Network> Call::network(at::TensorList gradients) const {
  return NetworkWriter(*this, gradients).finish();
}

}  // namespace myops::layers::stack
