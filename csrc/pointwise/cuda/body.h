// What one CUDA thread does, for any layout. Threads share nothing and never wait for one another,
// so the tests run this same code on the host, one thread after another.
#pragma once

#include <myops/pointwise/cuda/pack.h>
#include <myops/pointwise/cuda/table.h>
#include <myops/pointwise/program.h>

namespace myops::pointwise::cuda {

// A Plan cut down to its operands, to keep the launch small.
template <int kOperands>
struct Launch {
  Grid grid;
  int rank;
  int64_t sizes[kMaxRank];
  Operand operands[kOperands];

  Launch(const Plan& plan, const Grid& shape) : grid(shape), rank(plan.rank), sizes{}, operands{} {
    for (int axis = 0; axis < rank; ++axis) sizes[axis] = plan.sizes[axis];
    for (int i = 0; i < kOperands; ++i) operands[i] = plan.operands[i];
  }

  // Adds each operand's offset of the position-th element of the axes [axis, end).
  MYOPS_INLINE void advance(int64_t position, int axis, int end, int64_t* offsets) const {
    for (; position > 0; ++axis) {
      const int64_t outer = axis + 1 < end ? position / sizes[axis] : 0;
      const int64_t index = position - outer * sizes[axis];
      MYOPS_UNROLL
      for (int i = 0; i < kOperands; ++i) offsets[i] += index * operands[i].strides[axis];
      position = outer;
    }
  }
};

// One pack's results, from its sources.
template <class Program, class V>
MYOPS_INLINE void compute(const V* in, V* out) {
  Program::evaluate(in, out);
  if constexpr (Program::Facts::kRepairs) {
    using Scalar = math::Vec<typename V::Element, 1>;
    if (Program::needs_repair(out)) Program::template repair<Scalar>(in, out);
  }
  if constexpr (Program::kScaled) {
    MYOPS_UNROLL
    for (int r = 0; r < Program::kResults; ++r) out[r] = out[r] * in[Program::kArguments];
  }
}

template <class Program, class T, int kPack>
struct Body {
  using V = math::Repeated<math::Vec<T, 1>, kPack>;
  static constexpr int kSources = Program::kSources;
  static constexpr int kResults = Program::kResults;
  static constexpr int kOperands = kSources + kResults;
  using Arguments = Launch<kOperands>;

  MYOPS_INLINE static void run(const Arguments& launch, int64_t block, int thread_in_block) {
    const Grid& grid = launch.grid;
    const int64_t thread = block * kThreadsPerBlock + thread_in_block;
    if (thread >= grid.threads()) return;
    const int64_t row = thread < grid.columns ? 0 : thread / grid.columns;
    const int64_t first = (thread - row * grid.columns) * kPack;
    const int64_t split = row < grid.kept ? 0 : row / grid.kept;
    int64_t kept[kOperands] = {};
    launch.advance(row - split * grid.kept, 1, grid.kept_end, kept);

    V sums[kResults];
    MYOPS_UNROLL
    for (V& sum : sums) sum = 0;
    if constexpr (!Program::kGradients) {
      run_pack(launch, kept, first, sums);
    } else {
      for (int64_t position = split; position < grid.walked; position += grid.splits) {
        int64_t offsets[kOperands];
        MYOPS_UNROLL
        for (int i = 0; i < kOperands; ++i) offsets[i] = kept[i];
        launch.advance(position, grid.kept_end, launch.rank, offsets);
        for (int64_t at = first; at < launch.sizes[0]; at += grid.columns * kPack) {
          run_pack(launch, offsets, at, sums);
        }
      }
      MYOPS_UNROLL
      for (int r = 0; r < kResults; ++r) {
        const Operand& result = launch.operands[kSources + r];
        if (!result.summed) continue;
        T lanes[kPack];
        sums[r].store(lanes);
        if (result.strides[0] != 0) {
          store_as<kPack>(static_cast<T*>(result.data) + thread * kPack, 1, kPack, lanes);
          continue;
        }
        MYOPS_UNROLL
        for (int i = 1; i < kPack; ++i) lanes[0] += lanes[i];
        static_cast<T*>(result.data)[thread] = lanes[0];
      }
    }
  }

 private:
  MYOPS_INLINE static void run_pack(const Arguments& launch, const int64_t* offsets, int64_t at,
                                    V* sums) {
    const auto count = static_cast<int>(smaller(kPack, launch.sizes[0] - at));
    V in[kSources];
    MYOPS_UNROLL
    for (int i = 0; i < kSources; ++i) {
      const Operand& source = launch.operands[i];
      in[i] = load_pack<V>(source, offsets[i] + at * source.strides[0], count);
    }
    V out[kResults];
    compute<Program>(in, out);
    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) {
      const Operand& result = launch.operands[kSources + r];
      if (Program::kGradients && result.summed) {
        sums[r] = sums[r] + only_first(count, out[r]);
      } else if (result.data != nullptr) {
        store_pack(out[r], result, offsets[kSources + r] + at * result.strides[0], count);
      }
    }
  }

  MYOPS_INLINE static V only_first(int count, V value) {
    T lanes[kPack];
    value.store(lanes);
    MYOPS_UNROLL
    for (int i = 1; i < kPack; ++i) lanes[i] = i < count ? lanes[i] : T{0};
    return V::load(lanes);
  }
};

}  // namespace myops::pointwise::cuda
