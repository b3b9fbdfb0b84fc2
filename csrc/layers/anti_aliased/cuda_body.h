// What one CUDA block does: it loads a stretch of one row, applies the formula to both phases, and
// filters them, all through shared memory.
#pragma once

#include <myops/layers/anti_aliased/filters.h>
#include <myops/pointwise/cuda/compute.h>

namespace myops::layers::anti_aliased {

template <class Code, class T>
struct CudaBody {
  static constexpr int kBlocksWanted = 1;
  static constexpr int kPhases = 3;
  static constexpr bool kIsBackward = Code::kIsBackward;
  static constexpr int kInputs = Code::kInputs;
  static constexpr int kSources = Code::kSources;
  static constexpr int kArguments = kSources - (kIsBackward ? 1 : 0);
  static constexpr int kResults = Code::kResults;
  static constexpr int kSignalsOut = kIsBackward ? kInputs : 1;
  static constexpr int kPositions = positions_per_block(sizeof(T));
  static constexpr int kOutputs = outputs_per_block(sizeof(T));
  using Scalar = math::Vec<T, 1>;
  using Both = math::Twin<Scalar>;  // Odd, then even.
  using Arguments = WithOperands<Rows, pointwise::Operand, kSources + kResults>;

  struct Shared {
    T up[kTaps], down[kTaps];
    T windows[kInputs + kIsBackward][kPositions + kHalo];  // The inputs, then y's gradient.
    T phases[kSignalsOut][2][kPositions];
  };

  template <int kPhase>
  MYOPS_INLINE static void run(const Arguments& launch, uint32_t block, int thread,
                               Shared& shared) {
    const Stretch stretch(launch, block);
    if constexpr (kPhase == 0) load(stretch, thread, shared);
    if constexpr (kPhase == 1) activate(stretch, thread, shared);
    if constexpr (kPhase == 2) store(stretch, thread, shared);
  }

 private:
  // A block's part of a row. Positions are counted from its first output.
  struct Stretch {
    MYOPS_INLINE Stretch(const Arguments& given, uint32_t block) : launch(given) {
      tile = launch.tiles.take_from(block);
      channel = launch.channels.take_from(block);
      batch = block;
      start = tile == 0 ? 0 : -kPositions;
      end = static_cast<int>(smaller(launch.length - int64_t{tile} * kOutputs, 2 * kPositions));
    }

    [[nodiscard]] MYOPS_INLINE int64_t offset_of(int i, int64_t along) const {
      const int64_t* strides = launch.operands[i].strides;
      return along * strides[0] + channel * strides[1] + batch * strides[2];
    }
    [[nodiscard]] MYOPS_INLINE T read(int i, int position) const {
      const pointwise::Operand& source = launch.operands[i];
      if (source.data == nullptr) return static_cast<T>(source.number);
      const int64_t offset = offset_of(i, int64_t{tile} * kOutputs + position);
      return visit_data<T>(source.data, source.type,
                           [&](auto* from) { return math::load_widened<1>(from + offset).lanes; });
    }

    const Arguments& launch;
    uint32_t tile, channel, batch;
    int start, end;  // Of the row, if they are near.
  };

  MYOPS_INLINE static int clamp(int x, int low, int high) {
    return x < low ? low : x > high ? high : x;
  }

  MYOPS_INLINE static void load(const Stretch& stretch, int thread, Shared& shared) {
    if (thread < kTaps) {
      shared.up[thread] = stretch.launch.filters.template tap<T>(true, thread);
      shared.down[thread] = stretch.launch.filters.template tap<T>(false, thread);
    }
    MYOPS_UNROLL
    for (int first = 0; first < kPositions + kHalo; first += kThreadsPerBlock) {
      const int position = first + thread - kHalo;
      if (position >= kPositions || position >= stretch.end + kHalo) break;
      const int inside = clamp(position, stretch.start, stretch.end - 1);
      MYOPS_UNROLL
      for (int i = 0; i < kInputs; ++i) shared.windows[i][first + thread] = stretch.read(i, inside);
      if constexpr (kIsBackward) {
        const T gradient = stretch.read(kArguments, inside);
        shared.windows[kInputs][first + thread] = inside == position ? gradient : 0;
      }
    }
  }

  MYOPS_INLINE static void activate(const Stretch& stretch, int thread, Shared& shared) {
    Scalar up[kTaps];
    Scalar down[kTaps];
    MYOPS_UNROLL
    for (int k = 0; k < kTaps; ++k) up[k] = shared.up[k], down[k] = shared.down[k];
    Both in[kSources];
    MYOPS_UNROLL
    for (int i = kInputs; i < kArguments; ++i) in[i] = stretch.read(i, 0);
    T sums[kResults] = {};

    const int last = stretch.end < kOutputs ? stretch.end : kOutputs;
    MYOPS_ROLLED
    for (int index = thread; index < last + kHalo; index += kThreadsPerBlock) {
      const int s = index - kPhasesBefore;
      const int window = clamp(s, stretch.start, stretch.end) + kPhasesBefore;
      const bool has_odd = s > stretch.start && s <= stretch.end;
      const bool has_even = s >= stretch.start && s < stretch.end;
      MYOPS_UNROLL
      for (int i = 0; i < kInputs; ++i) {
        const auto [odd, even] = upsample(shared.windows[i] + window, up);
        in[i] = {s <= stretch.start ? even : odd, s >= stretch.end ? odd : even};
      }
      if constexpr (kIsBackward) {
        const T* gradient = shared.windows[kInputs] + window;
        auto [odd, even] = upsample(gradient, down);
        if (s == stretch.start) even = gradient_of_end<false>(gradient + 3, shared.down);
        if (s == stretch.end) odd = gradient_of_end<true>(gradient + 2, shared.down);
        in[kArguments] = {odd, even};
      }
      Both out[kResults];
      pointwise::cuda::compute<Code>(in, out);
      const bool is_own = s >= 0 && (s < last || last == stretch.end);
      MYOPS_UNROLL
      for (int r = 0; r < kResults; ++r) {
        const T odd = !kIsBackward || has_odd ? out[r].low.lanes : 0;
        const T even = !kIsBackward || has_even ? out[r].high.lanes : 0;
        if (r < kSignalsOut) {
          shared.phases[r][0][index] = odd;
          shared.phases[r][1][index] = even;
        } else if (is_own) {
          sums[r] += odd + even;
        }
      }
    }

    MYOPS_UNROLL
    for (int r = kSignalsOut; r < kResults; ++r) {
      auto* const partial = static_cast<T*>(stretch.launch.operands[kSources + r].data);
      if (partial == nullptr) continue;
      const int64_t warp = int64_t{stretch.tile} * (kThreadsPerBlock / kWarp) + thread / kWarp;
      store_sum_of_warp(sums[r], thread, partial + stretch.offset_of(kSources + r, warp));
    }
  }

  MYOPS_INLINE static void store(const Stretch& stretch, int thread, Shared& shared) {
    Scalar taps[kTaps];
    MYOPS_UNROLL
    for (int k = 0; k < kTaps; ++k) taps[k] = kIsBackward ? shared.up[k] : shared.down[k];
    MYOPS_UNROLL
    for (int r = 0; r < kSignalsOut; ++r) {
      const pointwise::Operand& result = stretch.launch.operands[kSources + r];
      if (result.data == nullptr) continue;
      const auto phases_at = [&](int index) {
        return Phases<T*>{shared.phases[r][0] + index, shared.phases[r][1] + index};
      };
      MYOPS_ROLLED
      for (int t = thread; t < kOutputs && t < stretch.end; t += kThreadsPerBlock) {
        T value = downsample(phases_at(t), taps).lanes;
        if (kIsBackward && t == stretch.start) {
          value += gradient_from_beyond<false>(phases_at(t + kPhasesBefore), shared.up);
        }
        if (kIsBackward && t == stretch.end - 1) {
          value += gradient_from_beyond<true>(phases_at(t + kPhasesBefore), shared.up);
        }
        store_element(value, result.data, result.type,
                      stretch.offset_of(kSources + r, int64_t{stretch.tile} * kOutputs + t));
      }
    }
  }
};

}  // namespace myops::layers::anti_aliased
