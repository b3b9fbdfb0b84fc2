#include <myops/pointwise/cpu/staging.h>
#include <myops/pointwise/cpu/sums.h>
#include <myops/pointwise/cpu/table.h>
#include <myops/pointwise/cpu/tile_function.h>
#include <myops/runtime/parallel.h>

#include <algorithm>

namespace myops::pointwise::cpu {
namespace {

constexpr int64_t kStackBytes = 64 * 1024;

// One thread's buffers, and its walk over tiles.
template <class T>
class Worker {
 public:
  Worker(const Plan& plan, const Tiling& tiling, Method method)
      : plan_(plan),
        tiling_(tiling),
        staging_(PerIsa<Staging>::of<void>().current()),
        function_(method, tiling.flows, plan.sources,
                  tiling.orders[0] != 0 || tiling.orders[1] != 0),
        block_(TileFunction<T>::block_of(method)),
        flush_(plan.is_derivative ? std::optional(true) : std::nullopt),
        data_(plan.operand_count()),
        held_(plan.operand_count()),
        offsets_(plan.operand_count()) {
    const auto length_of = [&](Access access) {
      return is_buffered(access) ? tiling.buffer_length : kMaxBlock;
    };
    int64_t length = 0;
    for (const Access access : tiling.access) length += length_of(access);
    T* next = on_stack_;
    if (length > std::ssize(on_stack_)) {
      on_heap_ = c10::GetCPUAllocator()->allocate(length * sizeof(T));
      next = static_cast<T*>(on_heap_.get());
    }
    for (int i = 0; i < plan.operand_count(); ++i) {
      const Operand& operand = plan.operands[i];
      buffers_.push_back(std::exchange(next, next + length_of(tiling.access[i])));
      if (i < plan.sources && operand.data == nullptr) {
        std::fill_n(buffers_[i], block_, static_cast<T>(operand.number));
      }
    }
  }

  void run(int64_t first, int64_t end, Window* windows) {
    windows_ = windows;
    int64_t index[kMaxRank];
    tiling_.locate(first, index);
    for (int64_t tile = first; tile < end; ++tile) {
      run_tile(index);
      for (int axis = 0; axis < plan_.rank; ++axis) {
        index[axis] += tiling_.extent[axis];
        if (index[axis] < plan_.sizes[axis]) break;
        index[axis] = 0;
      }
    }
  }

 private:
  // What a source's buffer holds. A parameter that repeats from tile to tile is gathered once.
  struct Held {
    int64_t offset;
    int64_t count;
  };

  void run_tile(const int64_t* index) {
    const int last = tiling_.whole_axes;
    const int64_t along = std::min(tiling_.extent[last], plan_.sizes[last] - index[last]);
    columns_ = last == 0 ? along : tiling_.row_length;
    rows_ = last == 0 ? 1 : along;
    for (int i = 0; i < plan_.operand_count(); ++i) {
      const Operand& operand = plan_.operands[i];
      data_[i] = buffers_[i];
      if (operand.data == nullptr) continue;
      offsets_[i] = 0;
      for (int axis = last; axis < plan_.rank; ++axis)
        offsets_[i] += index[axis] * operand.strides[axis];
    }
    for (int i = 0; i < plan_.operand_count(); ++i) {
      if (tiling_.access[i] == Access::direct) {
        data_[i] = address(is_in_pair(i) ? pair_of(i).even : i);
      } else if (i < plan_.sources && plan_.operands[i].data != nullptr) {
        gather(i);
      }
    }

    const int64_t tail = (columns_ * rows_) & (block_ - 1);
    const int64_t body = columns_ * rows_ - tail;
    if (body > 0) {
      function_({data_.data(),
                 tiling_.flows.data(),
                 tiling_.ahead.data(),
                 {direct_order(0), direct_order(1)}},
                body);
      for (int i = plan_.sources; i < plan_.operand_count(); ++i) {
        if (tiling_.access[i] == Access::summed) *sums(i) += *buffers_[i];
      }
    }
    if (tail > 0) compute_tail(body, tail);
    for (int i = plan_.sources; i < plan_.operand_count(); ++i) {
      if (is_buffered(tiling_.access[i])) scatter(i);
    }
  }

  void gather(int i) {
    const Access access = tiling_.access[i];
    const int64_t count = access == Access::uniform ? block_ : columns_ * rows_;
    if (held_[i].offset == offsets_[i] && held_[i].count == count) return;
    held_[i] = {offsets_[i], count};
    if (access == Access::uniform) {
      staging_.gather[type(i)](buffers_[i], address(i), {block_, 1, 0, 0});
    } else if (access == Access::listed) {
      staging_.gather_listed[type(i)](buffers_[i], address(i), listed(i));
    } else {
      gather_rows(i, 0, tile(i));
    }
    pad(buffers_[i] + count, -count & (block_ - 1));
  }

  void scatter(int i) {
    const Access access = tiling_.access[i];
    if (plan_.operands[i].summed) {
      access == Access::listed
          ? staging_.accumulate_listed[type(i)](buffers_[i], sums(i), listed(i))
          : staging_.accumulate[type(i)](buffers_[i], sums(i), tile(i));
    } else if (access == Access::listed) {
      staging_.scatter_listed[type(i)](buffers_[i], address(i), listed(i));
    } else {
      scatter_rows(i, 0, tile(i));
    }
  }

  // From that far along the tile's row on. The first operand of a pair moves both.
  void gather_rows(int i, int64_t from, Tile tile) {
    if (!is_in_pair(i)) {
      staging_.gather[type(i)](buffers_[i], address(i, from), tile);
    } else if (const auto [even, odd] = pair_of(i); i == 0) {
      staging_.gather_pair[type(i)](buffers_[even], buffers_[odd], address(even, 2 * from), tile);
    }
  }

  void scatter_rows(int i, int64_t from, Tile tile) {
    if (!is_in_pair(i)) {
      staging_.scatter[type(i)](buffers_[i], address(i, from), tile);
    } else if (const auto [even, odd] = pair_of(i); i == plan_.sources) {
      staging_.scatter_pair[type(i)](buffers_[even], buffers_[odd], address(even, 2 * from), tile);
    }
  }

  // The tail runs through the same loop on padded copies, so position cannot change a bit.
  void compute_tail(int64_t body, int64_t tail) {
    PerOperand<void*> data;
    PerOperand<Flow> flows;
    for (int i = 0; i < plan_.operand_count(); ++i) {
      const Access access = tiling_.access[i];
      data.push_back(buffers_[i] + (is_buffered(access) ? body : 0));
      flows.push_back(access == Access::uniform ? Flow::uniform : Flow::native);
      if (access == Access::direct && i < plan_.sources) {
        gather_rows(i, body, {tail, 1, 1, 0});
        pad(buffers_[i] + tail, block_ - tail);
      }
    }
    function_({data.data(), flows.data()}, block_);
    for (int i = plan_.sources; i < plan_.operand_count(); ++i) {
      if (tiling_.access[i] == Access::direct) {
        scatter_rows(i, body, {tail, 1, 1, 0});
      } else if (tiling_.access[i] == Access::summed) {
        staging_.accumulate[type(i)](buffers_[i], sums(i), {tail, 1, 0, 0});
      }
    }
  }

  // Ones are the least likely to send a formula down a slow path.
  static void pad(T* from, int64_t count) { std::fill_n(from, count, T{1}); }

  struct Pair {
    int even, odd;
  };

  [[nodiscard]] bool is_in_pair(int i) const {
    return i < plan_.sources ? i < 2 && tiling_.orders[0] != 0
                             : i < plan_.sources + 2 && tiling_.orders[1] != 0;
  }
  [[nodiscard]] Pair pair_of(int i) const {
    const int first = i < plan_.sources ? 0 : plan_.sources;
    return tiling_.orders[i < plan_.sources ? 0 : 1] > 0 ? Pair{first, first + 1}
                                                         : Pair{first + 1, first};
  }
  [[nodiscard]] int direct_order(int side) const {
    return tiling_.access[side == 0 ? 0 : plan_.sources] == Access::direct ? tiling_.orders[side]
                                                                           : 0;
  }

  // Each of these is of an operand in the current tile.
  [[nodiscard]] int type(int i) const { return static_cast<int>(plan_.operands[i].type); }
  [[nodiscard]] Tile tile(int i) const {
    return {columns_, rows_, plan_.operands[i].strides[0], plan_.operands[i].strides[1]};
  }
  [[nodiscard]] Listed listed(int i) const {
    return {tiling_.offsets[i].data(), columns_ * rows_,
            rows_ * plan_.operands[i].strides[tiling_.whole_axes]};
  }
  [[nodiscard]] void* address(int i, int64_t further = 0) const {
    const Operand& operand = plan_.operands[i];
    return static_cast<char*>(operand.data) + (offsets_[i] + further) * size_of(operand.type);
  }
  [[nodiscard]] double* sums(int i) const {
    Window& window = windows_[i - plan_.sources];
    return &window.sums[offsets_[i] - window.begin];
  }

  const Plan& plan_;
  const Tiling& tiling_;
  const Staging& staging_;
  TileFunction<T> function_;
  int64_t block_;
  SubnormalResults flush_;  // A small gradient times a small slope is often subnormal.
  Window* windows_ = nullptr;
  int64_t columns_ = 0;
  int64_t rows_ = 0;
  PerOperand<void*> data_;
  PerOperand<T*> buffers_;
  PerOperand<Held> held_;
  PerOperand<int64_t> offsets_;
  c10::DataPtr on_heap_;
  alignas(64) T on_stack_[kStackBytes / sizeof(T)];
};

template <class T>
void run_tiles(const Plan& plan, Method method) {
  const Tiling tiling(plan, TileFunction<T>::block_of(method), method.loop);
  share_tiles(plan, tiling, [&] { return Worker<T>(plan, tiling, method); });
}

}  // namespace

void run(const Plan& plan, Method method) {
  (plan.storage == ElementType::float64 ? run_tiles<double> : run_tiles<float>)(plan, method);
}

}  // namespace myops::pointwise::cpu
