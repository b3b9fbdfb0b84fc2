#include <myops/pointwise/cpu/run.h>
#include <myops/pointwise/cpu/staging.h>
#include <myops/pointwise/cpu/sums.h>
#include <myops/pointwise/evaluator/evaluator.h>
#include <myops/runtime/capability.h>
#include <myops/runtime/parallel.h>
#include <myops/runtime/scratch.h>

#include <algorithm>

namespace myops::pointwise::cpu {
namespace {

constexpr int64_t kElementsPerThread = 16384;

constexpr int64_t kStackBytes = 64 * 1024;

// Chooses between a formula's two compiled loops.
class CompiledLoop {
 public:
  CompiledLoop(const Loop& loop, const Tiling& tiling)
      : function_(loop.uniform != nullptr ? loop.uniform : loop.general) {
    for (int i = loop.inputs; i < loop.arguments; ++i) {
      if (tiling.access[i] != Access::uniform) function_ = loop.general;
    }
  }

  void operator()(const Streams& streams, int64_t count) const { function_(streams, count); }

 private:
  Loop::Function function_;
};

// One thread's buffers, and its walk over tiles. `function(streams, count)` computes.
template <class T>
class Worker {
 public:
  using Function = c10::function_ref<void(const Streams&, int64_t)>;

  Worker(const Plan& plan, const Tiling& tiling, int64_t step, Function function)
      : plan_(plan),
        tiling_(tiling),
        staging_(PerIsa<Staging>::of<void>().current()),
        function_(function),
        step_(step),
        flush_(plan.is_derivative),
        data_(plan.operand_count()),
        held_(plan.operand_count()),
        offsets_(plan.operand_count()) {
    const auto length_of = [&](Access access) {
      return access == Access::staged ? tiling.buffer_length : kMaxStep;
    };
    int64_t length = 0;
    for (const Access access : tiling.access) length += length_of(access);
    T* next = on_stack_;
    if (length > std::ssize(on_stack_)) {
      on_heap_ = allocate_scratch<T>(length);
      next = on_heap_.get();
    }
    for (int i = 0; i < plan.operand_count(); ++i) {
      const Operand& operand = plan.operands[i];
      buffers_.push_back(std::exchange(next, next + length_of(tiling.access[i])));
      advances_.push_back(tiling.access[i] != Access::uniform);
      if (i < plan.sources && operand.data == nullptr) {
        std::fill_n(buffers_[i], step, static_cast<T>(operand.number));
      }
    }
  }

  void run(int64_t first, int64_t end, Window* windows) {
    int64_t index[kMaxRank];
    tiling_.locate(first, index);
    for (int64_t tile = first; tile < end; ++tile) {
      run_tile(index, windows);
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

  void run_tile(const int64_t* index, Window* windows) {
    const int64_t columns = std::min(tiling_.extent[0], plan_.sizes[0] - index[0]);
    const int64_t rows = std::min(tiling_.extent[1], plan_.sizes[1] - index[1]);
    for (int i = 0; i < plan_.operand_count(); ++i) {
      const Operand& operand = plan_.operands[i];
      data_[i] = buffers_[i];
      if (operand.data == nullptr) continue;
      offsets_[i] = 0;
      for (int axis = 0; axis < plan_.rank; ++axis)
        offsets_[i] += index[axis] * operand.strides[axis];
      if (tiling_.access[i] == Access::direct) {
        data_[i] = static_cast<T*>(operand.data) + offsets_[i];
      } else if (i < plan_.sources) {
        gather(i, offsets_[i], columns, rows);
      }
    }

    compute(columns * rows);

    for (int i = plan_.sources; i < plan_.operand_count(); ++i) {
      if (tiling_.access[i] != Access::staged) continue;
      const Operand& result = plan_.operands[i];
      const Tile tile{columns, rows, result.strides[0], result.strides[1]};
      const auto type = static_cast<int>(result.type);
      if (result.summed) {
        Window& window = windows[i - plan_.sources];
        staging_.accumulate[type](buffers_[i], &window.sums[offsets_[i] - window.begin], tile);
      } else {
        staging_.scatter[type](buffers_[i], address(result, offsets_[i]), tile);
      }
    }
  }

  void gather(int i, int64_t offset, int64_t columns, int64_t rows) {
    const Operand& source = plan_.operands[i];
    const Tile tile = tiling_.access[i] == Access::uniform
                          ? Tile{step_, 1, 0, 0}
                          : Tile{columns, rows, source.strides[0], source.strides[1]};
    const int64_t count = tile.columns * tile.rows;
    if (held_[i].offset == offset && held_[i].count == count) return;
    held_[i] = {offset, count};
    staging_.gather[static_cast<int>(source.type)](buffers_[i], address(source, offset), tile);
    if ((count & (step_ - 1)) != 0) pad(buffers_[i] + count, -count & (step_ - 1));
  }

  // The tail runs through the same loop on padded copies, so position cannot change a bit.
  void compute(int64_t count) {
    const int64_t tail = count & (step_ - 1);
    const int64_t body = count - tail;
    if (body > 0) function_({data_.data(), advances_.data()}, body);
    if (tail == 0) return;
    PerOperand<void*> rest;
    for (int i = 0; i < plan_.operand_count(); ++i) {
      rest.push_back(buffers_[i] + (tiling_.access[i] == Access::staged ? body : 0));
      if (tiling_.access[i] == Access::direct && i < plan_.sources) {
        pad(std::copy_n(static_cast<T*>(data_[i]) + body, tail, buffers_[i]), step_ - tail);
      }
    }
    function_({rest.data(), advances_.data()}, step_);
    for (int i = plan_.sources; i < plan_.operand_count(); ++i) {
      if (tiling_.access[i] == Access::direct) {
        std::copy_n(buffers_[i], tail, static_cast<T*>(data_[i]) + body);
      }
    }
  }

  // Ones are the least likely to send a formula down a slow path.
  static void pad(T* from, int64_t count) { std::fill_n(from, count, T{1}); }

  static void* address(const Operand& operand, int64_t offset) {
    return static_cast<char*>(operand.data) + offset * size_of(operand.type);
  }

  const Plan& plan_;
  const Tiling& tiling_;
  const Staging& staging_;
  Function function_;
  int64_t step_;
  FlushSubnormals flush_;  // A small gradient times a small slope is often subnormal.
  PerOperand<void*> data_;
  PerOperand<bool> advances_;
  PerOperand<T*> buffers_;
  PerOperand<Held> held_;
  PerOperand<int64_t> offsets_;
  Scratch<T> on_heap_;
  alignas(64) T on_stack_[kStackBytes / sizeof(T)];
};

// `make_function()` gives a thread what computes its tiles.
template <class T>
void run_tiles(const Plan& plan, const Tiling& tiling, int step, auto make_function) {
  const Operand* results = plan.operands + plan.sources;
  if (std::none_of(results, results + plan.results, [](const Operand& r) { return r.summed; })) {
    const int64_t tile_length = tiling.extent[0] * std::min(tiling.extent[1], plan.sizes[1]);
    parallel_for(tiling.count, divide_up(kElementsPerThread, tile_length),
                 [&](int64_t first, int64_t end) {
                   auto function = make_function();
                   Worker<T>(plan, tiling, step, function).run(first, end, nullptr);
                 });
    return;
  }
  PartialSums sums(plan, tiling);
  parallel_for(sums.chunks(), 1, [&](int64_t first, int64_t end) {
    auto function = make_function();
    Worker<T> worker(plan, tiling, step, function);
    for (int64_t chunk = first; chunk < end; ++chunk) {
      worker.run(sums.first_tile(chunk), sums.first_tile(chunk + 1), sums.open(chunk));
    }
  });
  sums.finish();
}

template <class T>
void run_compiled(const Plan& plan, const Loop& loop) {
  const Tiling tiling(plan, loop.step);
  run_tiles<T>(plan, tiling, loop.step, [&] { return CompiledLoop(loop, tiling); });
}

template <class T>
void run_evaluated(const Plan& plan, const Schedules& schedules, const Interpreter& interpreter) {
  const Tiling tiling(plan, interpreter.step);
  std::string uniform(plan.sources, false);
  for (int i = 0; i < plan.sources; ++i) uniform[i] = tiling.access[i] == Access::uniform ? 1 : 0;
  const Schedule& schedule = schedules.for_uniform_sources(uniform);
  run_tiles<T>(plan, tiling, interpreter.step,
               [&] { return Evaluator<T>(schedule, interpreter, plan.storage); });
}

}  // namespace

void run(const Plan& plan, const Loops& loops) {
  if (plan.storage == ElementType::float64) {
    run_compiled<double>(plan, loops.for_double);
  } else {
    run_compiled<float>(plan, loops.for_float);
  }
}

void run(const Plan& plan, const Schedules& schedules) {
  const Interpreters& interpreters = PerIsa<Interpreters>::of<void>().current();
  if (plan.storage == ElementType::float64) {
    run_evaluated<double>(plan, schedules, interpreters.for_double);
  } else {
    run_evaluated<float>(plan, schedules, interpreters.for_float);
  }
}

}  // namespace myops::pointwise::cpu
