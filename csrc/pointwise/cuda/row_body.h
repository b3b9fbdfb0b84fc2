// All of a routine's stages in one kernel. A *team* of threads holds a row in its registers, and
// then walks on along axis 1. What is the same for those rows is read, or summed, only once.
#pragma once

#include <myops/pointwise/cuda/compute.h>
#include <myops/pointwise/cuda/pack.h>
#include <myops/pointwise/cuda/row_grid.h>

// Its threads wait for one another, so the host cannot run it.
#define MYOPS_DEVICE __device__ __forceinline__

namespace myops::pointwise::cuda {

// What the code that generator/rows.cpp writes is run on.
template <class T, int kSources, int kResults, RowVariant kVariant>
class Team {
  static constexpr int kPacks = kVariant.packs;
  static constexpr uint64_t kTotals = kVariant.totals;
  static constexpr int kPack = pack_of(BodyKind::general, sizeof(T), 0);
  using V = math::Repeated<math::Vec<T, 1>, kPack>;

 public:
  using Arguments = WithOperands<RowGrid, Operand, kSources + kResults>;
  using Scalar = math::Vec<T, 1>;

  // A thread's share of a row.
  struct Elements {
    V packs[kPacks];
  };

  MYOPS_DEVICE Team(const Arguments& launch, uint32_t block, int thread)
      : launch_(launch), member_(thread & (launch.team - 1)) {
    planes_[1] = (block << (kBlockBits - launch.team_bits)) + (thread >> launch.team_bits);
    is_present_ = planes_[1] < launch.teams;
    row_ = place_ = launch.places.take_from(planes_[1]);
    planes_[0] = launch.planes.take_from(planes_[1]);
  }

  // All of a block's teams take as many steps, since they wait for one another.
  MYOPS_DEVICE bool move_on() {
    row_ += launch_.stride;
    return ++step_ < launch_.steps;
  }

  MYOPS_DEVICE void load(int i, Elements& to) const {
    const Operand& source = launch_.operands[i];
    if (step_ > 0 && source.strides[1] == 0) return;
    const int64_t offset = offset_of(source, row_);
    if (is_dense(i)) {  // A thread with nothing to do reads the first pack.
      return visit_data<T>(source.data, type_of(i), [&]<class Stored>(Stored* from) {
        const auto* const row =
            reinterpret_cast<Words<Stored, kPack>*>(from + (has_row() ? offset : 0));
        MYOPS_UNROLL
        for (int p = 0; p < kPacks; ++p)
          to.packs[p] = unpack<V>(Words<Stored, kPack>(row[count_in(p) > 0 ? place_of(p) : 0]));
      });
    }
    MYOPS_UNROLL
    for (int p = 0; p < kPacks; ++p) {
      const int count = has_row() ? count_in(p) : 0;
      to.packs[p] = 1;
      if (count > 0) to.packs[p] = load_pack<V>(source, offset + at(source, p), count);
    }
  }

  MYOPS_DEVICE void load(int i, Scalar& to) const {
    const Operand& source = launch_.operands[i];
    to = has_row() ? load_pack<Scalar>(source, offset_of(source, row_), 1) : Scalar(1);
  }

  template <class Stage>
  MYOPS_DEVICE static void compute(Elements* out, const auto&... sources) {
    MYOPS_UNROLL
    for (int p = 0; p < kPacks; ++p) {
      const V in[] = {pack_in(sources, p)...};
      V results[Stage::kResults];
      cuda::compute<Stage>(in, results);
      MYOPS_UNROLL
      for (int r = 0; r < Stage::kResults; ++r) out[r].packs[p] = results[r];
    }
  }

  template <class Stage>
  MYOPS_DEVICE static void compute(Scalar* out, const auto&... sources) {
    const Scalar in[] = {sources...};
    cuda::compute<Stage>(in, out);
  }

  MYOPS_DEVICE Scalar sum(const Elements& terms) { return wide_sum(terms); }

  MYOPS_DEVICE Scalar mean(const Elements& terms) {
    const double total = wide_sum(terms);
    return sizeof(T) == sizeof(double) ? total / launch_.length : total * launch_.reciprocal;
  }

  MYOPS_DEVICE Scalar amax(const Elements& terms) {
    const auto larger = [](T a, T b) { return a > b || a != a ? a : b; };
    T largest = -math::kInfinity;
    MYOPS_UNROLL
    for (int p = 0; p < kPacks; ++p) {
      T lanes[kPack];
      only_first(count_in(p), terms.packs[p], largest).store(lanes);
      MYOPS_UNROLL
      for (const T lane : lanes) largest = larger(largest, lane);
    }
    return across_team(largest, larger);
  }

  // `total` is the result's sum over the team's rows, if it has one.
  template <int kResult>
  MYOPS_DEVICE void deliver(const Elements& value, Elements& total) {
    if constexpr ((kTotals >> kResult & 1) == 0) {
      const Operand& result = launch_.operands[kSources + kResult];
      if (!is_dense(kSources + kResult)) return store(result, value, row_, has_row());
      if (!has_row()) return;
      visit_data<T>(result.data, type_of(kSources + kResult), [&]<class Stored>(Stored* to) {
        auto* const row = reinterpret_cast<Words<Stored, kPack>*>(to + offset_of(result, row_));
        MYOPS_UNROLL
        for (int p = 0; p < kPacks; ++p) {
          if (count_in(p) > 0) row[place_of(p)] = pack<Stored>(value.packs[p]);
        }
      });
    } else if (has_row()) {
      MYOPS_UNROLL
      for (int p = 0; p < kPacks; ++p) total.packs[p] = total.packs[p] + value.packs[p];
    }
  }

  template <int kResult>
  MYOPS_DEVICE void deliver(Scalar value, Scalar& total) {
    if constexpr ((kTotals >> kResult & 1) == 0) {
      store(launch_.operands[kSources + kResult], value, row_, has_row());
    } else if (has_row()) {
      total = total + value;
    }
  }

  template <int kResult>
  MYOPS_DEVICE void finish(const auto& total) {
    if constexpr ((kTotals >> kResult & 1) != 0) {
      store(launch_.operands[kSources + kResult], total, place_, is_present_);
    }
  }

  MYOPS_DEVICE static void clear(Scalar& total) { total = 0; }
  MYOPS_DEVICE static void clear(Elements& total) {
    MYOPS_UNROLL
    for (V& pack : total.packs) pack = 0;
  }

 private:
  MYOPS_DEVICE static V pack_in(const Elements& row, int p) { return row.packs[p]; }
  MYOPS_DEVICE static V pack_in(Scalar number, int /*p*/) { return number.lanes; }

  [[nodiscard]] MYOPS_DEVICE bool has_row() const { return is_present_ && row_ < launch_.rows; }

  MYOPS_DEVICE static int type_code_of(int operand) {
    constexpr int kBits = RowVariant::kBitsOfType;
    return operand < RowVariant::kMostDense ? kVariant.dense >> operand * kBits & (1 << kBits) - 1
                                            : 0;
  }
  MYOPS_DEVICE static bool is_dense(int operand) { return type_code_of(operand) != 0; }
  MYOPS_DEVICE static ElementType type_of(int operand) {
    return static_cast<ElementType>(type_code_of(operand) - 1);
  }

  [[nodiscard]] MYOPS_DEVICE int place_of(int p) const { return p * launch_.team + member_; }
  [[nodiscard]] MYOPS_DEVICE int column_of(int p) const { return place_of(p) * kPack; }

  [[nodiscard]] MYOPS_DEVICE int64_t at(const Operand& operand, int p) const {
    return column_of(p) * operand.strides[0];
  }

  // It is not positive past the end of the row.
  [[nodiscard]] MYOPS_DEVICE int count_in(int p) const {
    const int left = kVariant.is_full ? kPack : launch_.length - column_of(p);
    return kVariant.dense != 0 ? (left > 0 ? kPack : 0) : min(kPack, left);
  }

  [[nodiscard]] MYOPS_DEVICE int64_t offset_of(const Operand& operand, uint32_t row) const {
    return row * operand.strides[1] + planes_[0] * operand.strides[2] +
           planes_[1] * operand.strides[3];
  }

  MYOPS_DEVICE double wide_sum(const Elements& terms) {
    T sums[kPacks];
    MYOPS_UNROLL
    for (int p = 0; p < kPacks; ++p)
      sums[p] = sum_of_registers(only_first(count_in(p), terms.packs[p], 0)).lanes;
    const double own = sum_of_registers(math::Repeated<Scalar, kPacks>::load(sums)).lanes;
    return across_team(own, [](double a, double b) { return a + b; });
  }

  template <class Number>
  MYOPS_DEVICE Number across_team(Number value, auto combine) {
    MYOPS_UNROLL
    for (int distance = 1; distance < kWarp; distance *= 2) {
      if (distance < launch_.team) value = combine(value, __shfl_xor_sync(~0U, value, distance));
    }
    if (launch_.team <= kWarp) return value;
    // Taking turns between two halves spares a second wait.
    double* const of_warps = shared() + (half_ ^= kThreadsPerBlock / kWarp);
    if (member_ % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
    __syncthreads();
    const double* const of_team = of_warps + (threadIdx.x - member_) / kWarp;
    value = of_team[0];
    for (int warp = 1; warp < launch_.team / kWarp; ++warp)
      value = combine(value, static_cast<Number>(of_team[warp]));
    return value;
  }

  MYOPS_DEVICE static double* shared() {
    __shared__ double of_warps[2 * kThreadsPerBlock / kWarp];
    return of_warps;
  }

  MYOPS_DEVICE void store(const Operand& result, const Elements& value, uint32_t row,
                          bool is_there) {
    if (result.summed && !result.keeps_columns) {
      return store(result, Scalar(wide_sum(value)), row, is_there);
    }
    const int64_t offset = offset_of(result, row);
    MYOPS_UNROLL
    for (int p = 0; p < kPacks; ++p) {
      const int count = is_there ? count_in(p) : 0;
      if (count > 0) store_pack(value.packs[p], result, offset + at(result, p), count);
    }
  }

  MYOPS_DEVICE void store(const Operand& result, Scalar value, uint32_t row, bool is_there) const {
    if (is_there && member_ == 0) store_pack(value, result, offset_of(result, row), 1);
  }

  const Arguments& launch_;
  int member_;
  bool is_present_;
  uint32_t place_, row_;  // Along axis 1.
  uint32_t planes_[2];
  int step_ = 0;
  int half_ = 0;
};

template <class Code, class T, RowVariant kVariant>
struct RowBody {
  using Own = Team<T, Code::kSources, Code::kResults, kVariant>;
  using Arguments = typename Own::Arguments;
  // Up to four rows fit the registers that three blocks leave a thread.
  static constexpr int kBlocksWanted =
      kVariant.dense != 0 && Code::kRowsHeld * sizeof(typename Own::Elements) <= 256 ? 3 : 1;

  MYOPS_DEVICE static void run(const Arguments& launch, uint32_t block, int thread) {
    Own team(launch, block, thread);
    Code::run(team);
  }
};

}  // namespace myops::pointwise::cuda
