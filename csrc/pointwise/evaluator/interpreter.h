// The evaluator's machine. It works on a block of elements, which is half the registers. One block,
// the accumulator, stays in registers from each instruction to the next. The others lie in memory,
// at numbered *places*: the sources, then the results, then slots.
#pragma once

#include <myops/pointwise/cpu/table.h>

namespace myops::pointwise::cpu {

// `it` is the accumulator, and a, b and c are places. A place holds numbers or conditions.
// Each of the first list has a twin for a uniform `a`, which reads one register of it.
#define MYOPS_FOR_EACH_OPCODE_WITH_TWIN(X) \
  X(load)          /* it = a */            \
  X(add)           /* it += a */           \
  X(subtract)      /* it -= a */           \
  X(subtract_from) /* it = a - it */       \
  X(multiply)                              \
  X(divide)                                \
  X(divide_into)                           \
  X(maximum)                               \
  X(minimum)                               \
  X(less) /* b = it < a */                 \
  X(greater)                               \
  X(less_equal)                            \
  X(greater_equal)                         \
  X(equal)                                 \
  X(keep_if)     /* it = b ? it : a */     \
  X(keep_unless) /* it = b ? a : it */
#define MYOPS_FOR_EACH_OTHER_OPCODE(X)                                       \
  X(square)                                                                  \
  X(store) /* a = it */                                                      \
  X(store_result)                                                            \
  X(logical_and) /* c = a & b */                                             \
  X(logical_or)                                                              \
  X(logical_not)                                                             \
  X(call) /* it = c = function(a, b). A pair puts its second result in b. */ \
  X(end)

#define MYOPS_TWINS(name) name, name##_uniform,
#define MYOPS_SINGLE(name) name,
enum class Opcode : uint8_t {
  MYOPS_FOR_EACH_OPCODE_WITH_TWIN(MYOPS_TWINS) MYOPS_FOR_EACH_OTHER_OPCODE(MYOPS_SINGLE)
};
#undef MYOPS_TWINS
#undef MYOPS_SINGLE

// What `call` can call, after the primitives. Those of a pair share most of their work.
enum class Extra : uint8_t { pow, fmod, sigmoid_and_complement, softplus_and_sigmoid };

struct Instruction {
  Opcode opcode;
  uint8_t function = 0;
  int a = 0, b = 0, c = 0;
};

enum class Mode : uint8_t {
  plain,
  stop_unless_finite,  // Stops before it stores a result that is not finite.
  keep_subnormals,
};

// The pointers are raw because this crosses into code for another instruction set.
struct Listing {
  const Instruction* setup;  // Runs once, on the sources that do not advance.
  const Instruction* body;
  const int* advancing;  // The places that move on after each block. The list ends with -1.
  const int64_t* ahead;  // As in Streams.
};

struct Interpreter {
  // Returns how many elements it finished, and leaves the places at the first that it did not.
  int64_t (*run)(const Listing& listing, void** places, int64_t count, Mode mode);
  int block;  // In elements.
};

struct Interpreters {
  Interpreter for_float;
  Interpreter for_double;
};

}  // namespace myops::pointwise::cpu
