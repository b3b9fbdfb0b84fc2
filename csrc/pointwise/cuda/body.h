// What one CUDA thread does for any layout, type and size.
#pragma once

#include <myops/pointwise/cuda/compute.h>
#include <myops/pointwise/cuda/pack.h>

namespace myops::pointwise::cuda {

template <class Code, class T>
struct GeneralBody {
  static constexpr int kBlocksWanted = 1;
  static constexpr int kSources = Code::kSources;
  static constexpr int kResults = Code::kResults;
  static constexpr int kOperands = kSources + kResults;
  static constexpr int kPack = pack_of(BodyKind::general, sizeof(T), kOperands);
  using V = math::Repeated<math::Vec<T, 1>, kPack>;
  using Arguments = WithOperands<Grid, Operand, kOperands>;

  MYOPS_INLINE static void run(const Arguments& launch, int64_t block, int thread) {
    const Grid& grid = launch;
    int64_t rest = block * kThreadsPerBlock + thread;
    if (rest >= grid.threads) return;
    const int64_t column = take(rest, grid.places[0]);
    int64_t position = grid.walked == 0 ? column * kPack : 0;
    int64_t offsets[kOperands] = {};
    for (int axis = 1; rest > 0; ++axis) {
      const int64_t place = take(rest, grid.places[axis]);
      if (axis == grid.walked) position = place;
      MYOPS_UNROLL
      for (int i = 0; i < kOperands; ++i) offsets[i] += place * launch.operands[i].strides[axis];
    }

    V sums[kResults];
    MYOPS_UNROLL
    for (V& sum : sums) sum = 0;
    const int64_t stride = grid.places[grid.walked] * (grid.walked == 0 ? kPack : 1);
    for (int64_t walked = 0; position + walked < launch.sizes[grid.walked]; walked += stride) {
      const int64_t at = column * kPack + (grid.walked == 0 ? walked : 0);
      if (at >= launch.sizes[0]) break;
      run_pack(launch, offsets, at, grid.walked == 0 ? 0 : walked, sums);
    }
    if constexpr (Code::kIsBackward) store_sums(launch, offsets, column, sums);
  }

 private:
  MYOPS_INLINE static int64_t take(int64_t& number, int64_t radix) {
    const int64_t quotient = number < radix ? 0 : number / radix;
    const int64_t remainder = number - quotient * radix;
    number = quotient;
    return remainder;
  }

  MYOPS_INLINE static void run_pack(const Arguments& launch, const int64_t* offsets, int64_t at,
                                    int64_t walked, V* sums) {
    const auto count = static_cast<int>(smaller(kPack, launch.sizes[0] - at));
    const auto offset_of = [&](int i) {
      const int64_t* strides = launch.operands[i].strides;
      return offsets[i] + at * strides[0] + walked * strides[launch.walked];
    };
    V in[kSources];
    MYOPS_UNROLL
    for (int i = 0; i < kSources; ++i)
      in[i] = load_pack<V>(launch.operands[i], offset_of(i), count);
    V out[kResults];
    compute<Code>(in, out);
    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) {
      const Operand& result = launch.operands[kSources + r];
      if (Code::kIsBackward && result.summed) {
        sums[r] = sums[r] + only_first(count, out[r], 0);
      } else if (result.data != nullptr) {
        store_pack(out[r], result, offset_of(kSources + r), count);
      }
    }
  }

  MYOPS_INLINE static void store_sums(const Arguments& launch, const int64_t* offsets,
                                      int64_t column, const V* sums) {
    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) {
      const Operand& result = launch.operands[kSources + r];
      if (!result.summed) continue;
      T* const row = static_cast<T*>(result.data) + offsets[kSources + r];
      if (!result.keeps_columns) {
        store_partial_sum(sum_of_registers(sums[r]).lanes, row, column, launch.by_warp);
      } else if (const int64_t left = launch.sizes[0] - column * kPack; left > 0) {
        store_as(sums[r], row + column * kPack * result.strides[0], result.strides[0],
                 static_cast<int>(smaller(kPack, left)));
      }
    }
  }
};

}  // namespace myops::pointwise::cuda
