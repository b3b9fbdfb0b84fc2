// The compiled CPU loop. A source file includes this and generated routines, and is compiled once
// for each instruction set.
#pragma once

#include <myops/formula/real.h>
#include <myops/pointwise/cpu/even_odd.h>
#include <myops/pointwise/cpu/interleave.h>
#include <myops/pointwise/cpu/row_loop.h>
#include <myops/pointwise/routine_code.h>
#include <myops/runtime/capability.h>
#include <myops/runtime/convert_blocks.h>

namespace myops::inline MYOPS_ISA::loops {

using pointwise::cpu::Flow;
using pointwise::cpu::Streams;

// One operand's place. With kConverts its type is tested for each block: the branch is always
// predicted, and it saves compiling a loop for each type.
template <class V, bool kConverts>
struct Cursor {
  using T = typename V::Element;

  MYOPS_INLINE Cursor(const Streams& streams, int operand)
      : at(static_cast<char*>(streams.data[operand])),
        flow(streams.flows[operand]),
        ahead(streams.ahead != nullptr ? streams.ahead[operand] : pointwise::cpu::kPrefetchBytes),
        stride(flow == Flow::native                              ? sizeof(V)
               : flow == Flow::float16 || flow == Flow::bfloat16 ? 2 * V::kLanes
                                                                 : 0) {}
  Cursor() = default;

  template <bool kMayBeNarrow>
  [[nodiscard]] MYOPS_INLINE V load() const {
    if constexpr (kConverts && kMayBeNarrow) {
      if constexpr (kHasEvenOdd<V>) {
        if (flow == Flow::even_odd) return load_even_odd<V>(reinterpret_cast<BFloat16*>(at));
      }
      if (flow == Flow::bfloat16) return math::load_block<V>(reinterpret_cast<BFloat16*>(at));
      if (flow == Flow::float16) return math::load_block<V>(reinterpret_cast<Float16*>(at));
    }
    return V::load(reinterpret_cast<T*>(at));
  }

  MYOPS_INLINE void store(V value, bool may_be_narrow, bool has_no_nan) const {
    if constexpr (kConverts) {
      if constexpr (kHasEvenOdd<V>) {
        if (may_be_narrow && flow == Flow::even_odd) {
          return store_even_odd(value, reinterpret_cast<BFloat16*>(at), has_no_nan);
        }
      }
      if (may_be_narrow && flow == Flow::bfloat16) {
        return math::store_block(value, reinterpret_cast<BFloat16*>(at), has_no_nan);
      }
      if (may_be_narrow && flow == Flow::float16) {
        return math::store_block(value, reinterpret_cast<Float16*>(at));
      }
    }
    value.store(reinterpret_cast<T*>(at));
  }

  MYOPS_INLINE void prefetch() const {
    if (ahead == 0) return;
    MYOPS_UNROLL
    for (unsigned line = 0; line < sizeof(V); line += kCacheLine) {
      __builtin_prefetch(at + ahead + line);
    }
  }

  char* at;
  Flow flow;
  int64_t ahead;
  int64_t stride;
};

template <class Cursor>
MYOPS_INLINE void take_turns(Cursor* pair) {
  pair[1].at = pair[0].at + pair[0].stride;
  pair[0].stride = pair[1].stride *= 2;
}

template <class Cursor, int kCount>
MYOPS_INLINE void take_even_odd_if_all_can(Cursor (&cursors)[kCount]) {
  bool can = true;
  MYOPS_UNROLL
  for (const Cursor& cursor : cursors) {
    can &= cursor.flow == Flow::bfloat16 || cursor.flow == Flow::uniform;
  }
  MYOPS_UNROLL
  for (Cursor& cursor : cursors) {
    if (can && cursor.flow == Flow::bfloat16) cursor.flow = Flow::even_odd;
  }
}

// Loads each source when the routine first reads it, which keeps few registers in use.
template <class Code, class V, bool kConverts, bool kUniformParameters>
struct Sources {
  MYOPS_INLINE V operator[](int i) const {
    if (i < Code::kInputs || (kUniformParameters && Code::is_parameter(i))) return held[i];
    return Code::is_parameter(i) ? cursors[i].template load<false>()
                                 : cursors[i].template load<true>();
  }

  MYOPS_INLINE void load_inputs([[maybe_unused]] int order) {
    MYOPS_UNROLL
    for (int i = 0; i < Code::kInputs; ++i) held[i] = cursors[i].template load<true>();
    if constexpr (kConverts && Code::roles().may_interleave(0)) {
      if (order == 0) return;
      const auto [even, odd] = parted(math::Twin<V>{held[0], held[1]});
      if (order > 0) {
        held[0] = even, held[1] = odd;
      } else {
        held[0] = odd, held[1] = even;
      }
    }
  }

  const Cursor<V, kConverts>* cursors;
  V held[Code::kSources];
};

template <class Code, class V, bool kConverts, bool kUniformParameters>
void loop(const Streams& streams, int64_t count, [[maybe_unused]] pointwise::cpu::Repair& repair) {
  using T = typename V::Element;
  constexpr int kSources = Code::kSources;
  constexpr int kResults = Code::kResults;
  constexpr bool kIsTested = Code::kRepairableOnCpu != formula::Repairable::none;

  Cursor<V, kConverts> cursors[Code::kOperands];
  MYOPS_UNROLL
  for (int i = 0; i < Code::kOperands; ++i) cursors[i] = {streams, i};
  auto* const results = cursors + kSources;
  // The two cursors of an interleaved pair take turns along its memory.
  constexpr bool kPartsInputs = kConverts && Code::roles().may_interleave(0);
  constexpr bool kJoinsResults = kConverts && Code::roles().may_interleave(kSources);
  const int orders[] = {kPartsInputs ? streams.orders[0] : 0,
                        kJoinsResults ? streams.orders[1] : 0};
  if constexpr (kPartsInputs) {
    if (orders[0] != 0) take_turns(cursors);
  }
  if constexpr (kJoinsResults) {
    if (orders[1] != 0) take_turns(results);
  }
  if constexpr (kConverts && kHasEvenOdd<V>) {
    if (orders[0] == 0 && orders[1] == 0) take_even_odd_if_all_can(cursors);
  }
  const auto is_wanted = [&](int r) MYOPS_INLINE_LAMBDA {
    return kResults == 1 || results[r].flow != Flow::uniform;
  };
  const auto is_summed = [&](int r) MYOPS_INLINE_LAMBDA {
    return kUniformParameters && Code::is_parameter(kSources + r) &&
           results[r].flow == Flow::summed;
  };
  Sources<Code, V, kConverts, kUniformParameters> in{cursors, {}};
  MYOPS_UNROLL
  for (int i = 0; i < kSources; ++i) {
    if (kUniformParameters && Code::is_parameter(i))
      in.held[i] = V(*reinterpret_cast<T*>(cursors[i].at));
  }
  math::Native<T> sums[kResults];
  MYOPS_UNROLL
  for (auto& sum : sums) sum = 0;

  for (; count > 0; count -= V::kLanes) {
    in.load_inputs(orders[0]);
    arithmetic::Real<V> all[kResults];
    Code::compute(in, all);
    // The compiler moves the work that only one result needs into its branch.
    V out[kResults];
    bool needs_repair = false;
    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) {
      out[r] = 0;
      if (!is_wanted(r)) continue;
      out[r] = all[r].lanes;
      needs_repair |= arithmetic::may_need_repair<Code::kRepairableOnCpu>(out[r]);
    }
    if (needs_repair) [[unlikely]] {
      // Reading the inputs again spares the loop from keeping them in registers.
      asm volatile("" ::: "memory");
      in.load_inputs(orders[0]);
      repair_block<Code>(repair, in, out);
    }
    if constexpr (kJoinsResults) {
      if (orders[1] != 0) {
        const auto both = orders[1] > 0 ? interleaved(out[0], out[1]) : interleaved(out[1], out[0]);
        out[0] = both.low, out[1] = both.high;
      }
    }
    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) {
      if (is_summed(r)) {
        sums[r] = sums[r] + sum_of_registers(out[r]);
      } else if (is_wanted(r)) {
        results[r].store(out[r], /*may_be_narrow=*/!Code::is_parameter(kSources + r),
                         /*has_no_nan=*/kIsTested && !needs_repair);
      }
    }
    MYOPS_UNROLL
    for (int i = 0; i < Code::kOperands; ++i) {
      if (kUniformParameters && i < kSources && Code::is_parameter(i)) continue;
      if (!Code::is_parameter(i)) cursors[i].prefetch();
      cursors[i].at += cursors[i].stride;
    }
  }

  MYOPS_UNROLL
  for (int r = 0; r < kResults; ++r) {
    if (!is_summed(r)) continue;
    T total = 0;
    for (int lane = 0; lane < math::Native<T>::kLanes; ++lane) total += sums[r].lanes[lane];
    *reinterpret_cast<T*>(results[r].at) = total;
  }
}

// Only floats on wide registers get four in flight, 16-bit operands and a loop for uniform
// parameters. The rest are kept quick to compile.
template <class Routine, class Stored>
constexpr pointwise::cpu::Loop make_loop() {
  using Code = pointwise::CodeFor<Routine, Stored>;
  using T = ComputeOf<Stored>;
  constexpr bool kTuned =
      math::kRegisterBytes > 16 && sizeof(T) == 4 && Isa::MYOPS_ISA != Isa::gpu_arithmetic;
  constexpr int kRegisters = kTuned ? 4 : 2;
  constexpr int kBlock = kRegisters * math::Native<T>::kLanes;
  static_assert(kBlock <= pointwise::cpu::kMaxBlock);
  // The tests' instruction sets are slow to compile, so they take a block one register at a time.
  using V = math::Repeated<math::Native<T>, Isa::MYOPS_ISA >= Isa::portable16 ? 1 : kRegisters>;
  pointwise::cpu::Loop made{loop<Code, V, kTuned, false>, nullptr, nullptr, kBlock, Code::roles()};
  if constexpr (kTuned && Isa::MYOPS_ISA < Isa::portable16 && requires { Code::kByRow; }) {
    made.rows = RowLoop<Code, V, false>::run;
    made.rows_converting = RowLoop<Code, V, true>::run;
  }
  if constexpr (kTuned) {
    made.uniform = loop<Code, V, false, true>;
    made.uniform_converting = loop<Code, V, true, Code::kHasParameters>;
  }
  return made;
}

template <class Routine>
constexpr pointwise::cpu::Loops make_loops() {
  return {{make_loop<Routine, float>(), make_loop<Routine, double>(), make_loop<Routine, Float16>(),
           make_loop<Routine, BFloat16>()}};
}

}  // namespace myops::inline MYOPS_ISA::loops

#define MYOPS_DEFINE_CPU_LOOPS(Routine)                                                      \
  template <>                                                                                \
  constinit const myops::pointwise::cpu::Loops                                               \
      myops::IsaTable<myops::pointwise::cpu::Loops, Routine, myops::Isa::MYOPS_ISA>::table = \
          myops::loops::make_loops<Routine>()
