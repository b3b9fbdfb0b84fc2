// What one CUDA thread does in the calls that models make: aligned rows of one type, on at most
// three axes. It loads its parameters once, and each pack while it computes the one before.
#pragma once

#include <myops/pointwise/cuda/compute.h>
#include <myops/pointwise/cuda/pack.h>

namespace myops::pointwise::cuda {

template <class Code, class Stored, BodyKind kKind>
struct DenseBody {
  static constexpr int kSources = Code::kSources;
  static constexpr int kResults = Code::kResults;
  static constexpr int kOperands = kSources + kResults;
  static constexpr int kPack = pack_of(kKind, sizeof(Stored), kOperands);
  static constexpr bool kByColumns = kKind == BodyKind::by_columns;
  static constexpr bool kPartsInputs = !kByColumns && Code::roles().may_interleave(0);
  static constexpr bool kJoinsResults = !kByColumns && Code::roles().may_interleave(kSources);
  using V = math::Repeated<math::Vec<float, 1>, kPack>;
  using Pack = Words<Stored, kPack>;
  using Arguments = WithOperands<DenseGrid, DenseOperand, kOperands>;

  // The others are parameters and their gradients.
  MYOPS_INLINE static constexpr bool is_streamed(int operand) {
    return !Code::is_parameter(operand);
  }

  static constexpr int kBlocksWanted = [] {
    int streams = 0;
    for (int i = 0; i < kOperands; ++i) streams += Code::is_parameter(i) ? 0 : 1;
    return streams <= 6 ? 3 : 1;
  }();

  MYOPS_INLINE static void run(const Arguments& launch, uint32_t block, int thread) {
    uint32_t plane = block * kThreadsPerBlock + thread;
    if (plane >= launch.threads) return;
    const uint32_t column = launch.columns.take_from(plane);
    const uint32_t row = launch.rows.take_from(plane);
    const auto offset_of = [&](int i, uint32_t along_row) {
      const uint32_t* strides = launch.operands[i].strides;
      return along_row * strides[0] + row * strides[1] + plane * strides[2];
    };

    using Sum = std::conditional_t<kByColumns, V, math::Vec<float, 1>>;
    Sum sums[kResults];
    MYOPS_UNROLL
    for (Sum& sum : sums) sum = 0;
    if (column < launch.packs) {
      uint32_t offsets[kOperands];
      MYOPS_UNROLL
      for (int i = 0; i < kOperands; ++i) {
        offsets[i] = offset_of(i, is_streamed(i) ? column : column * kPack);
      }
      walk(launch, launch.walked == 0 ? column : launch.walked == 1 ? row : plane, offsets, sums);
    }

    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) {
      const auto& result = launch.operands[kSources + r];
      if (is_streamed(kSources + r) || result.data == nullptr) continue;
      float* const first = static_cast<float*>(result.data) + offset_of(kSources + r, 0);
      if (!kByColumns || !result.keeps_columns) {
        store_partial_sum(sum_of_registers(sums[r]).lanes, first, column, launch.by_warp);
      } else if (column < launch.packs) {
        reinterpret_cast<Words<float, kPack>*>(first)[column] = pack_sums(sums[r]);
      }
    }
  }

 private:
  template <class Sum>
  MYOPS_INLINE static Words<float, kPack> pack_sums([[maybe_unused]] Sum sums) {
    if constexpr (kByColumns) return pack<float>(sums);
    return {};
  }

  template <class Sum>
  MYOPS_INLINE static void walk(const Arguments& launch, uint32_t position, uint32_t* offsets,
                                Sum* sums) {
    Pack next[kSources];
    const auto load = [&] {
      MYOPS_UNROLL
      for (int i = 0; i < kSources; ++i) {
        if (!is_streamed(i)) continue;
        next[i] = static_cast<const Pack*>(launch.operands[i].data)[offsets[i]];
        offsets[i] += launch.operands[i].step;
      }
    };
    load();
    V in[kSources];
    MYOPS_UNROLL
    for (int i = 0; i < kSources; ++i) {
      if (!is_streamed(i)) in[i] = parameter(launch, i, offsets[i]);
    }

    MYOPS_ROLLED
    for (bool has_more = true; has_more;) {
      if constexpr (kPartsInputs) {
        if (launch.orders[0] != 0) shuffle<true>(next, launch.orders[0]);
      }
      MYOPS_UNROLL
      for (int i = 0; i < kSources; ++i) {
        if (is_streamed(i)) in[i] = unpack<V>(next[i]);
      }
      position += launch.stride;
      has_more = position < launch.length;
      if (has_more) load();

      V out[kResults];
      compute<Code>(in, out);
      store(launch, out, offsets + kSources);
      MYOPS_UNROLL
      for (int r = 0; r < kResults; ++r) {
        if (is_streamed(kSources + r)) continue;
        if constexpr (kByColumns) {
          sums[r] = sums[r] + out[r];
        } else {
          sums[r] = sums[r] + sum_of_registers(out[r]);
        }
      }
    }
  }

  MYOPS_INLINE static V parameter(const Arguments& launch, int i, uint32_t offset) {
    const auto& given = launch.operands[i];
    if (given.data == nullptr) return V(given.number);
    const auto read = [&]<class Type>(const Type* data) {
      if constexpr (kByColumns) return load_as<V>(data + offset, given.strides[0], kPack);
      return V(math::load_widened<1>(data + offset).lanes);
    };
    return given.is_float ? read(static_cast<const float*>(given.data))
                          : read(static_cast<const Stored*>(given.data));
  }

  MYOPS_INLINE static void store(const Arguments& launch, const V* out, uint32_t* offsets) {
    Pack packs[kResults];
    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) {
      if (is_streamed(kSources + r)) packs[r] = pack<Stored>(out[r]);
    }
    if constexpr (kJoinsResults) {
      if (launch.orders[1] != 0) shuffle<false>(packs, launch.orders[1]);
    }
    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) {
      if (!is_streamed(kSources + r)) continue;
      const auto& result = launch.operands[kSources + r];
      if (kResults == 1 || result.data != nullptr) {
        static_cast<Pack*>(result.data)[offsets[r]] = packs[r];
      }
      offsets[r] += result.step;
    }
  }

  // Parts two packs of memory into a pack for each operand, or joins them again.
  template <bool kParts>
  MYOPS_INLINE static void shuffle(Pack* pair, int order) {
    const auto swap_if_reversed = [&] {
      if (order > 0) return;
      const Pack first = pair[0];
      pair[0] = pair[1];
      pair[1] = first;
    };
    if (!kParts) swap_if_reversed();
    Stored before[2 * kPack];
    Stored after[2 * kPack];
    memcpy(before, pair, sizeof before);
    MYOPS_UNROLL
    for (int i = 0; i < 2 * kPack; ++i) {
      const int parted = i % 2 * kPack + i / 2;
      after[kParts ? parted : i] = before[kParts ? i : parted];
    }
    memcpy(pair, after, sizeof after);
    if (kParts) swap_if_reversed();
  }
};

template <class Code, class Stored>
using RowsBody = DenseBody<Code, Stored, BodyKind::by_rows>;
template <class Code, class Stored>
using ColumnsBody = DenseBody<Code, Stored, BodyKind::by_columns>;

}  // namespace myops::pointwise::cuda
