// The Interpreters table, compiled once for each instruction set.
#pragma once

#include <myops/formula/real.h>
#include <myops/pointwise/evaluator/conditions.h>
#include <myops/pointwise/evaluator/interpreter.h>
#include <myops/runtime/capability.h>

namespace myops::inline MYOPS_ISA::interpreter {
namespace {

using math::Native;
using pointwise::cpu::Instruction;
using pointwise::cpu::Mode;
using pointwise::cpu::Opcode;

constexpr int kRegisters = Isa::MYOPS_ISA == Isa::avx512 ? 16 : 8;

template <class T>
using Block = math::Repeated<Native<T>, kRegisters>;

// A primitive needs registers of its own, so it takes a block in parts, through memory.
template <class T>
constexpr int kInFlight = math::kRegisterBytes > 16 && sizeof(T) == 4 ? 4 : 2;
template <class T>
using Part = math::Repeated<Native<T>, Isa::MYOPS_ISA >= Isa::portable16 ? 1 : kInFlight<T>>;

template <class T>
using Function = void (*)(const T* a, T* b, T* result);

// `Applied::to(a, b)` takes Reals. A pair's second result goes to b.
template <class Applied, class V, bool kSubnormals, class Second = void>
void apply(const typename V::Element* a, typename V::Element* b, typename V::Element* result) {
  using Real = arithmetic::Real<V, kSubnormals>;
#pragma GCC unroll 1
  for (int i = 0; i < Block<typename V::Element>::kLanes; i += V::kLanes) {
    const Real x = V::load(a + i), y = V::load(b + i);
    Applied::to(x, y).lanes.store(result + i);
    if constexpr (!std::is_void_v<Second>) Second::to(x, y).lanes.store(b + i);
  }
}

namespace applied {
#define MYOPS_APPLIED(name, call, flushes)                                        \
  struct name##_of {                                                              \
    static constexpr bool kFlushes = flushes;                                     \
    MYOPS_INLINE static auto to(auto x, [[maybe_unused]] auto y) { return call; } \
  };
#define MYOPS_PRIMITIVE(name, ...) \
  MYOPS_APPLIED(name, name(x), formula::kFlushes[formula::rows::name])
MYOPS_FOR_EACH_PRIMITIVE(MYOPS_PRIMITIVE)
MYOPS_APPLIED(pow, pow(x, y), true)
MYOPS_APPLIED(fmod, fmod(x, y), false)
#undef MYOPS_PRIMITIVE
#undef MYOPS_APPLIED
}  // namespace applied

template <class T, bool kSubnormals, class Applied, class Second = void, class V = Part<T>>
constexpr Function<T> function_of() {
  if constexpr (kSubnormals && Applied::kFlushes) {
    return apply<Applied, Native<T>, true, Second>;
  } else {
    return apply<Applied, V, false, Second>;
  }
}

// The primitives, and then what Extra lists.
template <class T, bool kSubnormals>
constexpr Function<T> kFunctions[] = {
#define MYOPS_FUNCTION(name, ...) function_of<T, kSubnormals, applied::name##_of>(),
    MYOPS_FOR_EACH_PRIMITIVE(MYOPS_FUNCTION)
#undef MYOPS_FUNCTION
        function_of<T, kSubnormals, applied::pow_of, void, Native<T>>(),
    function_of<T, kSubnormals, applied::fmod_of, void, Native<T>>(),
    function_of<T, kSubnormals, applied::sigmoid_of, applied::sigmoid_complement_of>(),
    function_of<T, kSubnormals, applied::softplus_of, applied::sigmoid_of>()};

// Calls `visit(register, index)` on each register of a block.
template <int kFirst = 0, class V>
MYOPS_INLINE void for_each_register(V& block, auto visit) {
  if constexpr (math::IsTwin<V>) {
    for_each_register<kFirst>(block.low, visit);
    for_each_register<kFirst + sizeof block.low / math::kRegisterBytes>(block.high, visit);
  } else {
    visit(block, kFirst);
  }
}

// One register's share of an opcode that has a twin.
template <Opcode kOpcode, class V>
MYOPS_INLINE void execute(V& it, V a, void* b, int index) {
  using Real = arithmetic::Real<V>;
  using Of = Conditions<V>;
  if constexpr (kOpcode == Opcode::load) it = a;
  if constexpr (kOpcode == Opcode::add) it = it + a;
  if constexpr (kOpcode == Opcode::subtract) it = it - a;
  if constexpr (kOpcode == Opcode::subtract_from) it = a - it;
  if constexpr (kOpcode == Opcode::multiply) it = it * a;
  if constexpr (kOpcode == Opcode::divide) it = it / a;
  if constexpr (kOpcode == Opcode::divide_into) it = a / it;
  if constexpr (kOpcode == Opcode::maximum) it = maximum(Real(it), Real(a)).lanes;
  if constexpr (kOpcode == Opcode::minimum) it = minimum(Real(it), Real(a)).lanes;
  if constexpr (kOpcode == Opcode::less) Of::store(Of::less(it, a), b, index);
  if constexpr (kOpcode == Opcode::greater) Of::store(Of::less(a, it), b, index);
  if constexpr (kOpcode == Opcode::less_equal) Of::store(Of::less_equal(it, a), b, index);
  if constexpr (kOpcode == Opcode::greater_equal) Of::store(Of::less_equal(a, it), b, index);
  if constexpr (kOpcode == Opcode::equal) Of::store(Of::equal(it, a), b, index);
  if constexpr (kOpcode == Opcode::keep_if) it = Of::choose(b, index, it, a);
  if constexpr (kOpcode == Opcode::keep_unless) it = Of::choose(b, index, a, it);
}

template <Opcode kOpcode, bool kUniform, class T>
MYOPS_INLINE void execute_on_block(Block<T>& it, const T* a, void* b) {
  using V = Native<T>;
  const V first = V::load(a);
  for_each_register(it, [&](V& part, int index) MYOPS_INLINE_LAMBDA {
    execute<kOpcode>(part, kUniform ? first : V::load(a + index * V::kLanes), b, index);
  });
}

template <class T>
MYOPS_INLINE void combine_conditions(const void* a, const void* b, void* result, auto combine) {
  constexpr int kWords = kRegisters * sizeof(typename Conditions<Native<T>>::Stored) / 4;
  using Words = math::Vec<uint32_t, smaller(kWords, math::kRegisterBytes / 4)>;
  MYOPS_UNROLL
  for (int i = 0; i < kWords; i += Words::kLanes) {
    combine(Words::load(static_cast<const uint32_t*>(a) + i),
            Words::load(static_cast<const uint32_t*>(b) + i))
        .store(static_cast<uint32_t*>(result) + i);
  }
}

template <class T, int kLocality>
MYOPS_INLINE void prefetch_block(const char* block) {
  MYOPS_UNROLL
  for (unsigned line = 0; line < sizeof(Block<T>); line += 64) {
    __builtin_prefetch(block + line, 0, kLocality);
  }
}

// Each opcode ends in a jump of its own, which the processor predicts far better than a switch's.
template <class T>
int64_t run(const pointwise::cpu::Listing& listing, void** places, int64_t count, Mode mode) {
#define MYOPS_TWINS(name) &&name, &&name##_uniform,
#define MYOPS_SINGLE(name) &&name,
  static const void* const kLabels[] = {MYOPS_FOR_EACH_OPCODE_WITH_TWIN(MYOPS_TWINS)
                                            MYOPS_FOR_EACH_OTHER_OPCODE(MYOPS_SINGLE)};
#undef MYOPS_TWINS
#undef MYOPS_SINGLE
  const Function<T>* functions =
      mode == Mode::keep_subnormals ? kFunctions<T, true> : kFunctions<T, false>;
  const auto at = [&](int place) { return static_cast<T*>(places[place]); };
  const Instruction* now = listing.setup;
  int64_t done = -Block<T>::kLanes;  // The setup is one more round, which moves nothing on.
  Block<T> it = 0;
#define MYOPS_RUN(instruction) goto* kLabels[static_cast<int>((instruction)->opcode)]
  MYOPS_RUN(now);

#define MYOPS_TWINS(name)                                                            \
  name:                                                                              \
  execute_on_block<Opcode::name, false>(it, at(now->a), at(now->b));                 \
  MYOPS_RUN(++now);                                                                  \
  name##_uniform : execute_on_block<Opcode::name, true>(it, at(now->a), at(now->b)); \
  MYOPS_RUN(++now);
  MYOPS_FOR_EACH_OPCODE_WITH_TWIN(MYOPS_TWINS)
#undef MYOPS_TWINS
square:
  it = it * it;
  MYOPS_RUN(++now);
store_result:
  if (mode == Mode::stop_unless_finite && may_hold_non_finite(it)) return done;
store:
  it.store(at(now->a));
  MYOPS_RUN(++now);
logical_and:
  combine_conditions<T>(at(now->a), at(now->b), at(now->c), [](auto a, auto b) { return a & b; });
  MYOPS_RUN(++now);
logical_or:
  combine_conditions<T>(at(now->a), at(now->b), at(now->c), [](auto a, auto b) { return a | b; });
  MYOPS_RUN(++now);
logical_not:
  combine_conditions<T>(at(now->a), at(now->a), at(now->c), [](auto a, auto) { return ~a; });
  MYOPS_RUN(++now);
call:
  functions[now->function](at(now->a), at(now->b), at(now->c));
  it = Block<T>::load(at(now->c));
  MYOPS_RUN(++now);
end:
  for (const int* place = listing.advancing; done >= 0 && *place >= 0; ++place) {
    char* const moved = static_cast<char*>(places[*place]) + sizeof(Block<T>);
    places[*place] = moved;
    const int64_t ahead = listing.ahead ? listing.ahead[*place] : pointwise::cpu::kPrefetchBytes;
    if (ahead == 0) continue;
    // More streams than these would push one another, and the slots, out of the first-level cache.
    place - listing.advancing < 3 ? prefetch_block<T, 3>(moved + ahead)
                                  : prefetch_block<T, 2>(moved + ahead);
  }
  done += Block<T>::kLanes;
  if (done >= count) return count;
  MYOPS_RUN(now = listing.body);
#undef MYOPS_RUN
}

static_assert(Block<float>::kLanes <= pointwise::cpu::kMaxBlock);

}  // namespace
}  // namespace myops::inline MYOPS_ISA::interpreter

template <>
MYOPS_API constinit const myops::pointwise::cpu::Interpreters
    myops::IsaTable<myops::pointwise::cpu::Interpreters, void, myops::Isa::MYOPS_ISA>::table = {
        {interpreter::run<float>, interpreter::Block<float>::kLanes},
        {interpreter::run<double>, interpreter::Block<double>::kLanes},
};
