// The compiled CPU loops of one routine, for one instruction set, and how a plan is run with them.
#pragma once

#include <myops/pointwise/plan.h>

namespace myops::pointwise::cpu {

// A block is the elements that a loop takes at a time.
inline constexpr int kMaxBlock = 256;

inline constexpr int64_t kPrefetchBytes = 1024;

// How a loop meets one of its operands. Each is contiguous.
enum class Flow : uint8_t {
  uniform,  // A single block of memory, used over and over. As a result, it is not wanted.
  native,   // Of the compute type.
  // These two not for parameters or their gradients.
  float16,
  bfloat16,
  summed,    // A parameter's gradient, in a uniform loop. The sum goes to the first element.
  even_odd,  // What a loop may make of bfloat16, by itself. See even_odd.h.
};

// In a Plan's order.
struct Streams {
  void* const* data;
  const Flow* flows;
  const int64_t* ahead =
      nullptr;  // How many bytes on to prefetch, if not the usual distance; or 0.
  // Of two inputs and of their gradients, as `interleaving` gives them. Only a loop that takes
  // 16-bit flows takes these. The first operand of such a pair points at the memory of both.
  int orders[2] = {};
};

// An operand of a loop over rows. What is constant along a row, or reduced, has one element in
// each.
struct RowStream {
  char* data;
  int64_t row_bytes;
  int64_t ahead;
  Flow flow;  // A summed result is added to what is there.
};

// What a loop calls on a block that has a result that is not finite. See formula/repair.h.
struct Repair {
  // `rows` has that many elements of each source, and then of each result.
  void (*run)(Repair& self, void* rows, int lanes);
};

struct Loop {
  using Function = void (*)(const Streams& streams, int64_t count, Repair& repair);
  Function general;
  // Null, or quicker loops for when every parameter is uniform. The first takes no 16-bit flows. If
  // there are none, neither does `general`.
  Function uniform;
  Function uniform_converting;
  int block;  // A power of two, which `count` is a multiple of.
  Roles roles;
  // Null, or for a stage. It may read and write up to a block beyond the end of a row.
  using RowFunction = void (*)(const RowStream* streams, int64_t rows, int64_t length, Repair&);
  RowFunction rows = nullptr;
  RowFunction rows_converting = nullptr;
};

struct Loops {
  Loop for_type[kElementTypeCount];
};

class Schedules;

// How a routine is computed: by a compiled loop or, if that is null, by the evaluator. The
// evaluator repairs the results of both.
struct Method {
  const Loop* loop;
  const Schedules* schedules;
};

// Carries out a plan of at least one element on torch's threads.
void run(const Plan& plan, Method method);

}  // namespace myops::pointwise::cpu
