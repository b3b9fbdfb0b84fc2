// The compiled loop of a stage over whole rows. It reduces as it goes, and so stores no terms.
#pragma once

#include <myops/pointwise/cpu/reducers.h>
#include <myops/pointwise/cpu/repair_block.h>

namespace myops::inline MYOPS_ISA::loops {

template <class Code, class V, bool kConverts>
class RowLoop {
  using T = typename V::Element;
  using Flow = pointwise::cpu::Flow;
  static constexpr int kSources = Code::kSources;
  static constexpr int kResults = Code::kResults;

 public:
  static void run(const pointwise::cpu::RowStream* streams, int64_t rows, int64_t length,
                  pointwise::cpu::Repair& repair) {
    for (int64_t row = 0; row < rows; ++row) RowLoop(streams, row).run_row(length, repair);
  }

  // The sources, as a code reads them.
  MYOPS_INLINE V operator[](int i) const {
    if (has(Code::kByRow, i)) return V(*reinterpret_cast<const T*>(at_[i]));
    if constexpr (kConverts) {
      if (streams_[i].flow == Flow::bfloat16) return math::load_block<V>(place<BFloat16>(i));
      if (streams_[i].flow == Flow::float16) return math::load_block<V>(place<Float16>(i));
    }
    return V::load(place<T>(i));
  }

 private:
  MYOPS_INLINE RowLoop(const pointwise::cpu::RowStream* streams, int64_t row) : streams_(streams) {
    MYOPS_UNROLL
    for (int i = 0; i < Code::kOperands; ++i) at_[i] = streams[i].data + row * streams[i].row_bytes;
  }

  MYOPS_INLINE static constexpr bool has(uint64_t bits, int i) { return (bits >> i & 1) != 0; }
  MYOPS_INLINE static constexpr bool is_reduced(int r) {
    return has(Code::kSums | Code::kMeans | Code::kMaxima, r);
  }

  template <class Stored>
  [[nodiscard]] MYOPS_INLINE Stored* place(int i) const {
    return reinterpret_cast<Stored*>(at_[i]) + column_;
  }

  [[nodiscard]] MYOPS_INLINE bool is_wanted(int r) const {
    return kResults == 1 || streams_[kSources + r].flow != Flow::uniform;
  }

  MYOPS_INLINE void run_row(int64_t length, pointwise::cpu::Repair& repair) {
    RowSum<T> sums[kResults];
    RowMax<T> maxima[kResults];
    T tails[kResults][V::kLanes];
    for (; column_ < length; column_ += V::kLanes) {
      V out[kResults];
      const bool has_no_nan = compute(out, repair);
      MYOPS_UNROLL
      for (int r = 0; r < kResults; ++r) {
        if (!is_reduced(r)) {
          store(kSources + r, out[r], has_no_nan);
        } else if (column_ + V::kLanes > length) [[unlikely]] {
          out[r].store(tails[r]);
        } else if (has(Code::kMaxima, r)) {
          maxima[r].add(out[r]);
        } else {
          sums[r].add(out[r]);
        }
      }
      prefetch();
    }
    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) {
      if (!is_reduced(r) || !is_wanted(r)) continue;
      const int64_t rest = length % V::kLanes;
      *reinterpret_cast<T*>(at_[kSources + r]) =
          has(Code::kMaxima, r) ? maxima[r].finish(tails[r], rest)
                                : sums[r].finish(tails[r], rest, has(Code::kMeans, r) ? length : 1);
    }
  }

  // Returns whether it has seen that no result is NaN.
  MYOPS_INLINE bool compute(V* out, pointwise::cpu::Repair& repair) const {
    arithmetic::Real<V> all[kResults];
    Code::compute(*this, all);
    bool needs_repair = false;
    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) {
      out[r] = all[r].lanes;
      if (is_wanted(r)) needs_repair |= arithmetic::may_need_repair<Code::kRepairableOnCpu>(out[r]);
    }
    if (needs_repair) [[unlikely]] {
      asm volatile("" ::: "memory");  // Spares the loop from keeping the sources in registers.
      repair_block<Code>(repair, *this, out);
    }
    return Code::kRepairableOnCpu != formula::Repairable::none && !needs_repair;
  }

  MYOPS_INLINE void store(int i, V value, bool has_no_nan) const {
    const Flow flow = streams_[i].flow;
    if (flow == Flow::native) return value.store(place<T>(i));
    if (flow == Flow::summed) return (V::load(place<T>(i)) + value).store(place<T>(i));
    if constexpr (kConverts) {
      if (flow == Flow::bfloat16) return math::store_block(value, place<BFloat16>(i), has_no_nan);
      if (flow == Flow::float16) return math::store_block(value, place<Float16>(i));
    }
  }

  MYOPS_INLINE void prefetch() const {
    MYOPS_UNROLL
    for (int i = 0; i < Code::kOperands; ++i) {
      if (i < kSources ? has(Code::kByRow, i) : is_reduced(i - kSources)) continue;
      const int64_t ahead = streams_[i].ahead;
      if (ahead == 0) continue;
      const bool is_narrow = kConverts && streams_[i].flow != Flow::native;
      const char* from = at_[i] + ahead + column_ * (is_narrow ? 2 : sizeof(T));
      MYOPS_UNROLL
      for (unsigned line = 0; line < sizeof(V); line += kCacheLine) {
        if (!is_narrow || line < sizeof(V) / 2) __builtin_prefetch(from + line);
      }
    }
  }

  const pointwise::cpu::RowStream* __restrict streams_;
  char* at_[Code::kOperands];
  int64_t column_ = 0;
};

}  // namespace myops::inline MYOPS_ISA::loops
