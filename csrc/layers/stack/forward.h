// The forward pass of one block, which the backward pass also makes.
#pragma once

#include <myops/layers/stack/layout.h>
#include <myops/pointwise/cpu/tile_function.h>

#include <memory>

namespace myops::layers::stack {

using pointwise::cpu::Flow;
using pointwise::cpu::TileFunction;

template <class T>
const Products<T>& products_for() {
  const ProductsOfEachType& both = PerIsa<ProductsOfEachType>::of<void>().current();
  if constexpr (std::is_same_v<T, float>) {
    return both.for_float;
  } else {
    return both.for_double;
  }
}

// A linear step's weight, packed to multiply its input or its result's gradient.
template <class T>
Buffer<T> packed_weight(const Layout& layout, int step, bool for_gradient) {
  const std::vector<Source>& sources = layout.network.steps[step].sources;
  const int64_t in = layout.width(sources[0].place);
  const int64_t out = layout.width(layout.arguments + step);
  const auto* data = static_cast<const T*>(layout.network.places[sources[1].place].data);
  const Matrix<T> right =
      for_gradient ? Matrix<T>{data, out, in, in, 1} : Matrix<T>{data, in, out, 1, in};
  Buffer<T> packed(right.rows * round_up(right.columns, kSlack));
  products_for<T>().pack(right, packed.get());
  return packed;
}

// The arguments without rows, as the products and loops read them. All threads share these.
template <class T>
struct Constants {
  Constants(const Layout& layout, bool multiplies)
      : weights(layout.network.steps.size()), parameters(layout.arguments) {
    for (int s = 0; s < std::ssize(weights); ++s) {
      const Step& step = layout.network.steps[s];
      if (step.is_linear()) {
        if (multiplies) weights[s] = packed_weight<T>(layout, s, /*for_gradient=*/false);
        continue;
      }
      for (const Source source : step.sources) {
        if (!layout.network.places[source.place].has_rows) repeat(layout, source.place);
      }
    }
  }

  std::vector<Buffer<T>> weights;     // For each step.
  std::vector<Buffer<T>> parameters;  // For each argument.

 private:
  void repeat(const Layout& layout, int place) {
    const Place& parameter = layout.network.places[place];
    const T number = static_cast<T>(parameter.number);
    const T* from = parameter.data != nullptr ? static_cast<const T*>(parameter.data) : &number;
    const int64_t length = round_up(layout.plane(parameter.width), parameter.width);
    T* to = (parameters[place] = Buffer<T>(length)).get();
    for (int64_t i = 0; i < length; i += parameter.width)
      std::copy_n(from, parameter.width, to + i);
  }
};

// A routine's operands in one call of its loop.
struct Operands {
  void add(const void* at, Flow flow, int64_t bytes_ahead = 0) {
    data.push_back(const_cast<void*>(at));
    flows.push_back(flow);
    ahead.push_back(bytes_ahead);
  }

  c10::SmallVector<void*, 40> data;
  c10::SmallVector<Flow, 40> flows;
  c10::SmallVector<int64_t, 40> ahead;
};

// One thread's.
template <class T>
class Forward {
 public:
  Forward(const Layout& layout, const Constants<T>& constants, T* kept)
      : layout_(layout),
        network_(layout.network),
        constants_(constants),
        all_kept_(kept),
        own_(layout.own_length + (kept == nullptr ? layout.kept_length : 0)),
        functions_(network_.steps.size()) {
    for (const Step& step : network_.steps) {
      for (const pointwise::cpu::Method method : {step.forward, step.backward}) {
        if (method.schedules != nullptr)
          loop_block_ = std::max<int64_t>(loop_block_, TileFunction<T>::block_of(method));
      }
    }
  }

  // Goes as far as the place before `end`. Without `multiplies`, the kept results are there.
  void run(int64_t block, int end, bool multiplies) {
    first_ = block * layout_.points;
    count_ = std::min(layout_.points, network_.points - first_);
    kept_ = all_kept_ != nullptr ? all_kept_ + block * layout_.kept_length
                                 : own_.get() + layout_.own_length;
    for (int place = 0; place < end; ++place) {
      if (place < layout_.arguments) {
        const Place& input = network_.places[place];
        if (input.has_rows) gather(static_cast<const T*>(input.data), input.width, rows(place));
      } else if (const int s = place - layout_.arguments; !network_.steps[s].is_linear()) {
        Operands operands = sources_of(network_.steps[s]);
        add_rows(operands, rows(place), layout_.width(place));
        compute(functions_[s], network_.steps[s].forward, operands, network_.rows, place);
      } else if (multiplies) {
        const int input = network_.steps[s].sources[0].place;
        multiply(rows(input), layout_.width(input), constants_.weights[s].get(),
                 layout_.width(place), rows(place));
      }
    }
  }

  [[nodiscard]] T* rows(int place) const {
    return (layout_.is_kept(place) ? kept_ : own_.get()) + layout_.offsets[place];
  }
  [[nodiscard]] int64_t points() const { return count_; }

  // These two go between a block's planes and a tensor of [rows, points, width].
  void gather(const T* whole, int64_t width, T* planes) const {
    for (int row = 0; row < network_.rows; ++row, planes += layout_.plane(width)) {
      std::copy_n(whole + (row * network_.points + first_) * width, count_ * width, planes);
      pad(planes, width);
    }
  }
  void scatter(const T* planes, int64_t width, T* whole) const {
    for (int row = 0; row < network_.rows; ++row, planes += layout_.plane(width))
      std::copy_n(planes, count_ * width, whole + (row * network_.points + first_) * width);
  }

  void multiply(const T* from, int64_t depth, const T* packed, int64_t width, T* to) const {
    for (int row = 0; row < network_.rows; ++row) {
      products_.multiply({from, count_, depth, depth, 1}, packed, width, to);
      pad(to, width);
      from += layout_.plane(depth);
      to += layout_.plane(width);
    }
  }

  // With `prefetches`, the loop fetches the next block's kept results as it goes.
  [[nodiscard]] Operands sources_of(const Step& step, bool prefetches = false) const {
    Operands operands;
    for (const auto [place, row] : step.sources) {
      const int64_t width = layout_.width(place);
      if (network_.places[place].has_rows) {
        const bool is_far = prefetches && all_kept_ != nullptr && layout_.is_kept(place);
        operands.add(rows(place) + row * layout_.plane(width), Flow::native,
                     is_far ? layout_.kept_length * sizeof(T) : 0);
      } else {
        operands.add(constants_.parameters[place].get(), width == 1 ? Flow::uniform : Flow::native);
      }
    }
    return operands;
  }

  void add_rows(Operands& operands, const T* planes, int64_t width) const {
    for (int row = 0; row < network_.rows; ++row)
      operands.add(planes + row * layout_.plane(width), Flow::native);
  }

  // Over a plane of that place.
  void compute(std::unique_ptr<TileFunction<T>>& function, pointwise::cpu::Method method,
               const Operands& operands, int results, int place) const {
    if (!function) {
      const int sources = static_cast<int>(operands.data.size()) - results;
      function = std::make_unique<TileFunction<T>>(method, operands.flows, sources);
    }
    (*function)({operands.data.data(), operands.flows.data(), operands.ahead.data()},
                round_up(count_ * layout_.width(place), TileFunction<T>::block_of(method)));
  }

 private:
  // Ones are the least likely to send a formula down a slow path.
  void pad(T* plane, int64_t width) const {
    const int64_t length = count_ * width;
    std::fill_n(plane + length, -length & (loop_block_ - 1), T{1});
  }

  const Layout& layout_;
  const Network& network_;
  const Constants<T>& constants_;
  const Products<T>& products_ = products_for<T>();
  T* all_kept_;
  Buffer<T> own_;
  std::vector<std::unique_ptr<TileFunction<T>>> functions_;
  const SubnormalResults flush_{true};  // As in every pass that computes derivatives.
  int64_t loop_block_ = 1;              // The longest of any step's.
  T* kept_ = nullptr;
  int64_t first_ = 0, count_ = 0;
};

}  // namespace myops::layers::stack
