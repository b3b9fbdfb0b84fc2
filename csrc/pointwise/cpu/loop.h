// The compiled CPU loop. A source file includes this and a formula, and is compiled once for each
// instruction set.
#pragma once

#include <myops/pointwise/cpu/even_odd.h>
#include <myops/pointwise/cpu/interleave.h>
#include <myops/pointwise/cpu/table.h>
#include <myops/pointwise/program.h>
#include <myops/runtime/capability.h>
#include <myops/runtime/convert_blocks.h>

namespace myops::inline MYOPS_ISA::loops {

using pointwise::cpu::Flow;
using pointwise::cpu::Streams;

inline constexpr int kCacheLine = 64;

// One operand's place. With kConverts its type is tested at each step: the branch is always
// predicted, and it saves compiling a loop for each type.
template <class V, bool kConverts>
struct Cursor {
  using T = typename V::Element;

  MYOPS_INLINE Cursor(const Streams& streams, int operand)
      : at(static_cast<char*>(streams.data[operand])),
        flow(streams.flows[operand]),
        ahead(streams.ahead != nullptr ? streams.ahead[operand] : pointwise::cpu::kPrefetchBytes),
        step(flow == Flow::native                              ? sizeof(V)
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
  int64_t step;
};

template <class Cursor>
MYOPS_INLINE void take_turns(Cursor* pair) {
  pair[1].at = pair[0].at + pair[0].step;
  pair[0].step = pair[1].step *= 2;
}

template <class Cursor, int kCount>
MYOPS_INLINE void take_even_odd_if_all_can(Cursor (&cursors)[kCount]) {
  bool can = true;
  MYOPS_UNROLL
  for (const Cursor& cursor : cursors) {
    can &= cursor.flow == Flow::bfloat16 || cursor.flow == Flow::still;
  }
  MYOPS_UNROLL
  for (Cursor& cursor : cursors) {
    if (can && cursor.flow == Flow::bfloat16) cursor.flow = Flow::even_odd;
  }
}

template <class Program, class V, bool kConverts, bool kUniformParameters>
void loop(const Streams& streams, int64_t count) {
  using T = typename V::Element;
  constexpr int kInputs = Program::Facts::kInputs;
  constexpr int kArguments = Program::kArguments;
  constexpr int kSources = Program::kSources;
  constexpr int kResults = Program::kResults;

  Cursor<V, kConverts> cursors[kSources + kResults];
  MYOPS_UNROLL
  for (int i = 0; i < kSources + kResults; ++i) cursors[i] = {streams, i};
  auto* const results = cursors + kSources;
  // The two cursors of an interleaved pair take turns along its memory.
  constexpr bool kMayInterleave = kConverts && kInputs == 2;
  const int orders[] = {kMayInterleave ? streams.orders[0] : 0,
                        kMayInterleave && kResults > 1 ? streams.orders[1] : 0};
  if constexpr (kMayInterleave) {
    if (orders[0] != 0) take_turns(cursors);
    if constexpr (kResults > 1) {
      if (orders[1] != 0) take_turns(results);
    }
  }
  if constexpr (kConverts && kHasEvenOdd<V>) {
    if (orders[0] == 0 && orders[1] == 0) take_even_odd_if_all_can(cursors);
  }
  const auto load_arguments = [&](V* in, int end) MYOPS_INLINE_LAMBDA {
    MYOPS_UNROLL
    for (int a = 0; a < kInputs; ++a) in[a] = cursors[a].template load<true>();
    if constexpr (kMayInterleave) {
      if (orders[0] != 0) {
        const auto [even, odd] = parted(math::Twin<V>{in[0], in[1]});
        if (orders[0] > 0) {
          in[0] = even, in[1] = odd;
        } else {
          in[0] = odd, in[1] = even;
        }
      }
    }
    MYOPS_UNROLL
    for (int a = kInputs; a < end; ++a) in[a] = cursors[a].template load<false>();
  };
  const auto is_wanted = [&](int r) MYOPS_INLINE_LAMBDA {
    return kResults == 1 || results[r].flow != Flow::still;
  };
  V in[kArguments];
  math::Native<T> sums[kResults];
  if constexpr (kUniformParameters) {
    MYOPS_UNROLL
    for (int a = kInputs; a < kArguments; ++a) in[a] = V(*reinterpret_cast<T*>(cursors[a].at));
    MYOPS_UNROLL
    for (auto& sum : sums) sum = 0;
  }

  for (; count > 0; count -= V::kLanes) {
    load_arguments(in, kUniformParameters ? kInputs : kArguments);
    V all[kResults];
    Program::evaluate(in, all);
    // The compiler moves the work that only one result needs into its branch.
    V out[kResults];
    bool is_spoilt = false;
    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) {
      out[r] = 0;
      if (!is_wanted(r)) continue;
      out[r] = all[r];
      is_spoilt |= Program::is_spoilt(all[r]);
    }
    if (is_spoilt) [[unlikely]] {
      // Reading the arguments again spares the loop from keeping them in registers.
      asm volatile("" ::: "memory");
      V again[kArguments];
      load_arguments(again, kArguments);
      Program::template repair<math::Native<T>>(again, out);
    }
    if constexpr (Program::kScaled) {
      const V factor = cursors[kArguments].template load<true>();
      MYOPS_UNROLL
      for (V& result : out) result = result * factor;
    }
    if constexpr (kMayInterleave && kResults > 1) {
      if (orders[1] != 0) {
        const auto both = orders[1] > 0 ? interleaved(out[0], out[1]) : interleaved(out[1], out[0]);
        out[0] = both.low, out[1] = both.high;
      }
    }
    MYOPS_UNROLL
    for (int r = 0; r < kResults; ++r) {
      if (!is_wanted(r)) continue;
      const V result = out[r];
      if (kUniformParameters && r >= kInputs && results[r].flow == Flow::summed) {
        sums[r] = sums[r] + sum_of_registers(result);
      } else {
        results[r].store(
            result, /*may_be_narrow=*/r < kInputs,
            /*has_no_nan=*/Program::Facts::kRepairs && !Program::kScaled && !is_spoilt);
      }
    }
    MYOPS_UNROLL
    for (int i = 0; i < kSources + kResults; ++i) {
      if (kUniformParameters && Program::is_parameter(i)) continue;
      if (!Program::is_parameter(i) && i < kSources + kInputs) cursors[i].prefetch();
      cursors[i].at += cursors[i].step;
    }
  }

  MYOPS_UNROLL
  for (int r = kInputs; r < (kUniformParameters ? kResults : 0); ++r) {
    if (results[r].flow != Flow::summed) continue;
    T total = 0;
    for (int lane = 0; lane < math::Native<T>::kLanes; ++lane) total += sums[r].lanes[lane];
    *reinterpret_cast<T*>(results[r].at) = total;
  }
}

// Only floats on wide registers get four in flight, 16-bit operands and a loop for uniform
// parameters. The rest are kept quick to compile.
template <class Program>
struct Entry {
  template <class T>
  static constexpr pointwise::cpu::Loop make_loop() {
    constexpr bool kTuned =
        math::kRegisterBytes > 16 && sizeof(T) == 4 && Isa::MYOPS_ISA != Isa::gpu_arithmetic;
    constexpr int kRegisters = kTuned ? 4 : 2;
    constexpr int kStep = kRegisters * math::Native<T>::kLanes;
    static_assert(kStep <= pointwise::cpu::kMaxStep);
    // The tests' instruction sets are slow to compile, so they take a step one register at a time.
    using V = math::Repeated<math::Native<T>, Isa::MYOPS_ISA >= Isa::portable16 ? 1 : kRegisters>;
    constexpr int kInputs = Program::Facts::kInputs;
    pointwise::cpu::Loop made{
        loop<Program, V, kTuned, false>, nullptr, nullptr, kStep, kInputs, Program::kArguments};
    if constexpr (kTuned) {
      made.uniform = loop<Program, V, false, true>;
      made.uniform_converting = loop<Program, V, true, (Program::kArguments > kInputs)>;
    }
    return made;
  }

  static constexpr pointwise::cpu::Loops make() {
    return {make_loop<float>(), make_loop<double>()};
  }
};

}  // namespace myops::inline MYOPS_ISA::loops

#define MYOPS_DEFINE_CPU_KERNELS(Formula)                                                    \
  template <>                                                                                \
  constinit const myops::pointwise::cpu::Table                                               \
      myops::IsaTable<myops::pointwise::cpu::Table, Formula, myops::Isa::MYOPS_ISA>::table = \
          myops::pointwise::tabulate<Formula, myops::pointwise::cpu::Table, myops::loops::Entry>()
