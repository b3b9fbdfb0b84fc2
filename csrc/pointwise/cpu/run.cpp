#include <myops/pointwise/cpu/run.h>
#include <myops/pointwise/cpu/staging.h>
#include <myops/pointwise/cpu/sums.h>
#include <myops/runtime/capability.h>
#include <myops/runtime/parallel.h>

#include <algorithm>

namespace myops::pointwise::cpu {
namespace {

constexpr int64_t kElementsPerThread = 16384;

// One thread's buffers, and its walk over tiles.
template <class T>
class Worker {
 public:
  Worker(const Plan& plan, const Tiling& tiling, const Loop& loop)
      : plan_(plan),
        tiling_(tiling),
        staging_(PerIsa<Staging>::of<void>().current()),
        function_(loop.uniform != nullptr ? loop.uniform : loop.general),
        step_(loop.step),
        flush_(plan.kernel != Kernel::value) {
    T* next = scratch_;
    for (int i = 0; i < plan.operand_count(); ++i) {
      const Operand& operand = plan.operands[i];
      buffers_[i] = next;
      next += tiling.access[i] == Access::staged ? tiling.buffer_length : kMaxStep;
      held_[i] = {};
      streams_.advances[i] = tiling.access[i] != Access::uniform;
      if (i >= loop.inputs && i < loop.arguments && streams_.advances[i]) function_ = loop.general;
      if (i < plan.sources && operand.data == nullptr) {
        std::fill_n(buffers_[i], kMaxStep, static_cast<T>(operand.number));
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
    int64_t offsets[kMaxOperands];
    for (int i = 0; i < plan_.operand_count(); ++i) {
      const Operand& operand = plan_.operands[i];
      streams_.data[i] = buffers_[i];
      if (operand.data == nullptr) continue;
      offsets[i] = 0;
      for (int axis = 0; axis < plan_.rank; ++axis)
        offsets[i] += index[axis] * operand.strides[axis];
      if (tiling_.access[i] == Access::direct) {
        streams_.data[i] = static_cast<T*>(operand.data) + offsets[i];
      } else if (i < plan_.sources) {
        gather(i, offsets[i], columns, rows);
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
        staging_.accumulate[type](buffers_[i], &window.sums[offsets[i] - window.begin], tile);
      } else {
        staging_.scatter[type](buffers_[i], address(result, offsets[i]), tile);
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
    if ((count & (step_ - 1)) != 0) pad(buffers_[i] + count, step_);
  }

  // The tail runs through the same loop on padded copies, so position cannot change a bit.
  void compute(int64_t count) {
    const int64_t tail = count & (step_ - 1);
    const int64_t body = count - tail;
    function_(streams_, body);
    if (tail == 0) return;
    Streams rest;
    for (int i = 0; i < plan_.operand_count(); ++i) {
      rest.advances[i] = streams_.advances[i];
      rest.data[i] = buffers_[i] + (tiling_.access[i] == Access::staged ? body : 0);
      if (tiling_.access[i] == Access::direct && i < plan_.sources) {
        pad(std::copy_n(static_cast<T*>(streams_.data[i]) + body, tail, buffers_[i]), step_ - tail);
      }
    }
    function_(rest, step_);
    for (int i = plan_.sources; i < plan_.operand_count(); ++i) {
      if (tiling_.access[i] == Access::direct) {
        std::copy_n(buffers_[i], tail, static_cast<T*>(streams_.data[i]) + body);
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
  Loop::Function function_;
  int64_t step_;
  FlushSubnormals flush_;  // A small gradient times a small slope is often subnormal.
  Streams streams_;
  T* buffers_[kMaxOperands];
  Held held_[kMaxOperands];
  alignas(64) T scratch_[kScratchBytes / sizeof(T)];
};

template <class T>
void run_as(const Plan& plan, const Loop& loop) {
  const Tiling tiling(plan, loop.step);
  const Operand* results = plan.operands + plan.sources;
  if (std::none_of(results, results + plan.results, [](const Operand& r) { return r.summed; })) {
    const int64_t tile_length = tiling.extent[0] * std::min(tiling.extent[1], plan.sizes[1]);
    parallel_for(tiling.count, divide_up(kElementsPerThread, tile_length),
                 [&](int64_t first, int64_t end) {
                   Worker<T>(plan, tiling, loop).run(first, end, nullptr);
                 });
    return;
  }
  PartialSums sums(plan, tiling);
  parallel_for(sums.chunks(), 1, [&](int64_t first, int64_t end) {
    Worker<T> worker(plan, tiling, loop);
    for (int64_t chunk = first; chunk < end; ++chunk) {
      worker.run(sums.first_tile(chunk), sums.first_tile(chunk + 1), sums.open(chunk));
    }
  });
  sums.finish();
}

}  // namespace

void run(const Plan& plan, const Loops& loops) {
  if (plan.storage == ElementType::float64) {
    run_as<double>(plan, loops.for_double);
  } else {
    run_as<float>(plan, loops.for_float);
  }
}

}  // namespace myops::pointwise::cpu
