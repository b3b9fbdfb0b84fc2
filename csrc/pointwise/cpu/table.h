// The compiled CPU loops of one formula, for one instruction set.
#pragma once

#include <myops/pointwise/plan.h>

namespace myops::pointwise::cpu {

// No loop takes more elements than this at a time.
inline constexpr int kMaxStep = 256;

// Contiguous operands of the compute type, in a Plan's order. One that does not advance is a
// single step's worth of memory, used over and over.
struct Streams {
  void* const* data;
  const bool* advances;
};

struct Loop {
  using Function = void (*)(const Streams& streams, int64_t count);
  Function general;
  Function uniform;  // Null, or a quicker loop for when no parameter advances.
  int step;          // A power of two, which `count` is a multiple of.
  int inputs;
  int arguments;
};

struct Loops {
  Loop for_float;
  Loop for_double;
};

struct Table {
  static constexpr int kKinds = static_cast<int>(LoopKind::order2);
  Loops formula[kKinds];
  Loops slope[kKinds];
};

}  // namespace myops::pointwise::cpu
