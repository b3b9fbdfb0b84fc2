// The evaluator's machine. It works on a block of elements, which is eight registers. One block,
// the accumulator, stays in registers from each instruction to the next. The others lie in memory,
// at numbered *places*: the sources, then the results, then slots.
#pragma once

#include <myops/pointwise/cpu/table.h>

namespace myops::pointwise::cpu {

// `it` is the accumulator, and a, b and c are places. A condition is a lane of ones or zeros.
enum class Opcode : uint8_t {
  load,   // it = a
  store,  // a = it
  store_result,
  add,            // it += a
  subtract,       // it -= a
  subtract_from,  // it = a - it
  multiply,
  square,
  divide,
  divide_into,
  less,  // it = it < a
  greater,
  less_equal,
  greater_equal,
  equal,
  logical_and,
  logical_or,
  logical_not,
  choose,       // it = it ? a : b
  keep_if,      // it = a ? it : b
  keep_unless,  // it = a ? b : it
  call,         // it = c = function(a, b)
  end,
};

// What `call` can call, after the primitives.
enum class Binary : uint8_t { pow, fmod };

struct Instruction {
  Opcode opcode;
  uint8_t function = 0;
  int a = 0, b = 0, c = 0;
};

enum class Care : uint8_t {
  none,
  stop_if_spoilt,  // Stops before it stores a result that is not finite.
  subnormals,      // Does not flush them.
  subnormals_and_absorbing_zero,
};

// The pointers are raw because this crosses into code for another instruction set.
struct Program {
  const Instruction* setup;  // Runs once, on the sources that do not advance.
  const Instruction* body;
  const int* advancing;  // The places that move on after each block. The list ends with -1.
};

struct Interpreter {
  // Returns how many elements it finished, and leaves the places at the first that it did not.
  int64_t (*run)(const Program& program, void** places, int64_t count, Care care);
  int step;  // Elements in a block.
};

struct Interpreters {
  Interpreter for_float;
  Interpreter for_double;
};

}  // namespace myops::pointwise::cpu
