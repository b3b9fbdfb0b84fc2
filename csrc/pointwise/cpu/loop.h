// The compiled CPU loop. A source file includes this and a formula, and is compiled once for each
// instruction set.
#pragma once

#include <myops/pointwise/cpu/table.h>
#include <myops/pointwise/program.h>
#include <myops/runtime/capability.h>

namespace myops::inline MYOPS_ISA::loops {

using pointwise::cpu::Streams;

inline constexpr int kCacheLine = 64;
inline constexpr int kPrefetchBytes = 1024;

template <class Program, class V, bool kUniformParameters>
void loop(const Streams& streams, int64_t count) {
  using T = typename V::Element;
  constexpr int kSources = Program::kSources;
  constexpr int kOperands = kSources + Program::kResults;
  constexpr int kFirstUniform = kUniformParameters ? Program::Facts::kInputs : Program::kArguments;

  T* data[kOperands];
  int64_t step[kOperands];
  MYOPS_UNROLL
  for (int i = 0; i < kOperands; ++i) {
    data[i] = static_cast<T*>(streams.data[i]);
    step[i] = streams.advances[i] ? V::kLanes : 0;
  }
  V in[Program::kArguments];
  MYOPS_UNROLL
  for (int a = kFirstUniform; a < Program::kArguments; ++a) in[a] = V(*data[a]);

  for (; count > 0; count -= V::kLanes) {
    MYOPS_UNROLL
    for (int a = 0; a < kFirstUniform; ++a) in[a] = V::load(data[a]);
    V out[Program::kResults];
    Program::evaluate(in, out);
    if constexpr (Program::Facts::kRepairs) {
      if (Program::needs_repair(out)) [[unlikely]] {
        // Reading the arguments again spares the loop from keeping them in registers.
        asm volatile("" ::: "memory");
        V again[Program::kArguments];
        MYOPS_UNROLL
        for (int a = 0; a < Program::kArguments; ++a) again[a] = V::load(data[a]);
        Program::template repair<math::Native<T>>(again, out);
      }
    }
    if constexpr (Program::kScaled) {
      const V factor = V::load(data[Program::kArguments]);
      MYOPS_UNROLL
      for (V& result : out) result = result * factor;
    }
    MYOPS_UNROLL
    for (int r = 0; r < Program::kResults; ++r) out[r].store(data[kSources + r]);
    MYOPS_UNROLL
    for (int i = 0; i < kOperands; ++i) {
      const bool is_parameter = Program::is_parameter(i);
      if (kUniformParameters && is_parameter) continue;
      if (!is_parameter && i < kSources + Program::Facts::kInputs) {
        MYOPS_UNROLL
        for (unsigned line = 0; line < sizeof(V); line += kCacheLine) {
          __builtin_prefetch(reinterpret_cast<const char*>(data[i]) + kPrefetchBytes + line);
        }
      }
      data[i] += step[i];
    }
  }
}

// Only floats on wide registers get four in flight and a loop for uniform parameters. The rest are
// kept quick to compile.
template <class Program>
struct Entry {
  template <class T>
  static constexpr pointwise::cpu::Loop make_loop() {
    constexpr bool kTuned = math::kRegisterBytes > 16 && sizeof(T) == 4;
    constexpr int kRegisters = kTuned ? 4 : 2;
    constexpr int kStep = kRegisters * math::Native<T>::kLanes;
    static_assert(kStep <= pointwise::cpu::kMaxStep);
    // Portable 16-lane vectors are slow to compile, so they take a step one register at a time.
    using V = math::Repeated<math::Native<T>, Isa::MYOPS_ISA == Isa::portable16 ? 1 : kRegisters>;
    pointwise::cpu::Loop made{loop<Program, V, false>, nullptr, kStep, Program::Facts::kInputs,
                              Program::kArguments};
    if constexpr (kTuned && Program::kArguments > Program::Facts::kInputs) {
      made.uniform = loop<Program, V, true>;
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
