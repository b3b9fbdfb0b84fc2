#include <myops/layers/stack/forward.h>

#include <atomic>

namespace myops::layers::stack {
namespace {

// A thread takes the next item when it is free. Each makes a worker, which takes an item's number.
void share(int64_t count, auto make_worker) {
  std::atomic<int64_t> next = 0;
  parallel_for(count, 1, [&](int64_t /*first*/, int64_t /*end*/) {
    auto worker = make_worker();
    for (int64_t item = next++; item < count; item = next++) worker(item);
  });
}

// One use of a parameter. Its gradient is summed in a matrix that lies in each chunk's totals.
struct Total {
  int place = -1;
  int64_t offset = 0;
  int64_t rows = 0, columns = 0;
  int64_t row_stride = 0, column_stride = 0;  // In the gradient.

  [[nodiscard]] int64_t stride() const { return round_up(columns, kSlack); }
};

// What all threads share in the backward pass.
template <class T>
struct Gradients {
  explicit Gradients(const Layout& layout) : weights(layout.network.steps.size()) {
    const Network& network = layout.network;
    for (int s = 0; s < std::ssize(weights); ++s) {
      const Step& step = network.steps[s];
      const int64_t out = layout.width(layout.arguments + s);
      std::vector<Total>& own = totals.emplace_back(step.sources.size());
      if (step.is_linear() && network.places[step.sources[0].place].needs_gradient)
        weights[s] = packed_weight<T>(layout, s, /*for_gradient=*/true);
      for (size_t i = 0; i < own.size(); ++i) {
        const int place = step.sources[i].place;
        if (network.places[place].has_rows || !network.places[place].needs_gradient) continue;
        const int64_t in = layout.width(step.sources[0].place);
        // The wider side of a weight goes along the registers.
        own[i] = !step.is_linear() ? Total{place, length, 1, out, 0, layout.width(place) > 1}
                 : in >= out       ? Total{place, length, out, in, in, 1}
                                   : Total{place, length, in, out, 1, in};
        length += own[i].rows * own[i].stride();
      }
    }
    chunks = layout.chunks(length);
    sums = Buffer<T>(chunks * length);
  }

  void finish(const Layout& layout) const {
    std::vector<double> sum(sums.get(), sums.get() + length);
    for (int64_t chunk = 1; chunk < chunks; ++chunk) {
      const T* more = sums.get() + chunk * length;
      for (int64_t i = 0; i < length; ++i) sum[i] += more[i];
    }
    for (const std::vector<Total>& own : totals) {
      for (const Total& total : own) {
        for (int64_t row = 0; row < total.rows; ++row) {
          T* to = static_cast<T*>(layout.network.places[total.place].gradient);
          const double* from = &sum[total.offset + row * total.stride()];
          for (int64_t column = 0; column < total.columns; ++column)
            to[row * total.row_stride + column * total.column_stride] += T(from[column]);
        }
      }
    }
  }

  std::vector<Buffer<T>> weights;
  std::vector<std::vector<Total>> totals;  // For each source of each step.
  int64_t length = 0;                      // Of a chunk's.
  int64_t chunks;
  Buffer<T> sums;
};

// One thread's.
template <class T>
class Backward {
 public:
  Backward(const Layout& layout, const Constants<T>& constants, const Gradients<T>& shared, T* kept,
           const T* incoming)
      : layout_(layout),
        network_(layout.network),
        shared_(shared),
        forward_(layout, constants, kept),
        multiplies_(kept == nullptr),
        incoming_(incoming),
        functions_(network_.steps.size()),
        gradients_(network_.places.size()) {}

  void operator()(int64_t chunk) {
    sums_ = shared_.sums.get() + chunk * shared_.length;
    std::fill_n(sums_, shared_.length, T{0});
    const auto first_of = [&](int64_t own) { return layout_.blocks * own / shared_.chunks; };
    for (int64_t block = first_of(chunk); block < first_of(chunk + 1); ++block) run(block);
  }

 private:
  void run(int64_t block) {
    const int last = layout_.last();
    forward_.run(block, last, multiplies_);
    forward_.gather(incoming_, layout_.width(last), gradients_[last] = take());
    for (int place = last; place >= 0; --place) {
      T* const gradient = std::exchange(gradients_[place], nullptr);
      if (gradient == nullptr) continue;
      if (place < layout_.arguments) {
        const Place& input = network_.places[place];
        forward_.scatter(gradient, input.width, static_cast<T*>(input.gradient));
      } else if (const int s = place - layout_.arguments; network_.steps[s].is_linear()) {
        of_linear(s, gradient);
      } else {
        of_formula(s, gradient);
      }
      free_.push_back(gradient);
    }
  }

  void of_linear(int s, const T* gradient) {
    const int input = network_.steps[s].sources[0].place;
    const int64_t in = layout_.width(input);
    const int64_t out = layout_.width(layout_.arguments + s);
    if (const Total& total = shared_.totals[s][1]; total.place >= 0) {
      Planes<T> narrow = planes(gradient, out);
      Planes<T> wide = planes(forward_.rows(input), in);
      if (in < out) std::swap(narrow, wide);
      narrow.first = {narrow.first.data, total.rows, forward_.points(), 1, total.rows};
      products_.accumulate(narrow, wide, sums_ + total.offset, total.stride());
    }
    if (!network_.places[input].needs_gradient) return;
    T* const found = take();
    forward_.multiply(gradient, out, shared_.weights[s].get(), in, found);
    add(input, found);
  }

  void of_formula(int s, const T* gradient) {
    const Step& step = network_.steps[s];
    const int64_t width = layout_.width(layout_.arguments + s);
    Operands operands = forward_.sources_of(step, /*prefetches=*/true);
    forward_.add_rows(operands, gradient, width);
    // All the rows of an input go into one buffer, under its first source.
    c10::SmallVector<T*, 40> found(step.sources.size());
    for (const int i : step.gradients_in) {
      if (i < 0) {
        operands.add(unwanted_.get(), Flow::uniform);
        continue;
      }
      const auto [place, row] = step.sources[i];
      T*& planes = found[row == 0 ? i : first_source_of(step, place)];
      if (planes == nullptr) planes = take();
      operands.add(planes + row * layout_.plane(width), Flow::native);
    }
    forward_.compute(functions_[s], step.backward, operands,
                     static_cast<int>(step.gradients_in.size()), layout_.arguments + s);
    for (size_t i = 0; i < found.size(); ++i) {
      if (found[i] == nullptr) continue;
      if (const Total& total = shared_.totals[s][i]; total.place >= 0) {
        const T one = 1;
        products_.accumulate({{&one, 1, forward_.points(), 0, 0}, 1, 0}, planes(found[i], width),
                             sums_ + total.offset, total.stride());
        free_.push_back(found[i]);
      } else {
        add(step.sources[i].place, found[i]);
      }
    }
  }

  static int first_source_of(const Step& step, int place) {
    return static_cast<int>(std::ranges::find(step.sources, place, &Source::place) -
                            step.sources.begin());
  }

  [[nodiscard]] Planes<T> planes(const T* data, int64_t width) const {
    return {{data, forward_.points(), width, width, 1}, network_.rows, layout_.plane(width)};
  }

  void add(int place, T* more) {
    T*& total = gradients_[place];
    if (total == nullptr) {
      total = more;
      return;
    }
    const int64_t plane = layout_.plane(layout_.width(place));
    const int64_t length = forward_.points() * layout_.width(place);
    for (int row = 0; row < network_.rows; ++row) {
      for (int64_t i = row * plane; i < row * plane + length; ++i) total[i] += more[i];
    }
    free_.push_back(more);
  }

  // Room for any place's gradient. The latest to be freed is still in the cache.
  T* take() {
    if (!free_.empty()) return free_.pop_back_val();
    const int64_t length = network_.rows * layout_.plane(layout_.widest);
    T* const fresh = buffers_.emplace_back(length).get();
    std::fill_n(fresh, length, T{1});
    return fresh;
  }

  const Layout& layout_;
  const Network& network_;
  const Gradients<T>& shared_;
  const Products<T>& products_ = products_for<T>();
  Forward<T> forward_;
  bool multiplies_;
  const T* incoming_;
  std::vector<std::unique_ptr<TileFunction<T>>> functions_;
  std::vector<T*> gradients_;  // For each place.
  std::vector<Buffer<T>> buffers_;
  c10::SmallVector<T*, 8> free_;
  Buffer<T> unwanted_{pointwise::cpu::kMaxBlock};
  T* sums_ = nullptr;
};

template <class T>
void forward(const Layout& layout, void* kept, void* result) {
  const Constants<T> constants(layout, /*multiplies=*/true);
  const int last = layout.last();
  share(layout.blocks, [&] {
    return [&, own = std::make_unique<Forward<T>>(layout, constants, static_cast<T*>(kept))](
               int64_t block) {
      own->run(block, last + 1, /*multiplies=*/true);
      own->scatter(own->rows(last), layout.width(last), static_cast<T*>(result));
    };
  });
}

template <class T>
void backward(const Layout& layout, const void* kept, const void* incoming) {
  const Constants<T> constants(layout, /*multiplies=*/kept == nullptr);
  const Gradients<T> gradients(layout);
  share(gradients.chunks, [&] {
    return Backward<T>(layout, constants, gradients, static_cast<T*>(const_cast<void*>(kept)),
                       static_cast<const T*>(incoming));
  });
  gradients.finish(layout);
}

}  // namespace

int64_t kept_length(const Network& network) {
  const Layout layout(network);
  return layout.blocks * layout.kept_length;
}

void forward_on_cpu(const Network& network, void* kept, void* result) {
  (network.type == ElementType::float64 ? forward<double> : forward<float>)(Layout(network), kept,
                                                                            result);
}

void backward_on_cpu(const Network& network, const void* kept, const void* gradient) {
  (network.type == ElementType::float64 ? backward<double> : backward<float>)(Layout(network), kept,
                                                                              gradient);
}

}  // namespace myops::layers::stack
