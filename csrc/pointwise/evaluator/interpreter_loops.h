// The Interpreters table, compiled once for each instruction set.
#pragma once

#include <myops/formula/primitives.h>
#include <myops/formula/real.h>
#include <myops/pointwise/evaluator/conditions.h>
#include <myops/pointwise/evaluator/interpreter.h>
#include <myops/runtime/capability.h>

namespace myops::inline MYOPS_ISA::interpreter {
namespace {

using math::Native;
using pointwise::cpu::Care;
using pointwise::cpu::Instruction;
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

template <class Primitive, class V, bool kSubnormals>
void apply(const typename V::Element* a, typename V::Element* /*b*/, typename V::Element* result) {
#pragma GCC unroll 1
  for (int i = 0; i < Block<typename V::Element>::kLanes; i += V::kLanes) {
    formula::Real<V, false, false, kSubnormals>(V::load(a + i))
        .template apply<Primitive>()
        .lanes.store(result + i);
  }
}

template <class First, class Second, class T, bool kSubnormals>
void apply_pair(const T* a, T* second, T* first) {
  using V = std::conditional_t<kSubnormals, Native<T>, Part<T>>;
#pragma GCC unroll 1
  for (int i = 0; i < Block<T>::kLanes; i += V::kLanes) {
    const formula::Real<V, false, false, kSubnormals> x = V::load(a + i);
    x.template apply<First>().lanes.store(first + i);
    x.template apply<Second>().lanes.store(second + i);
  }
}

template <class T, bool kPow, bool kSubnormals>
void apply_binary(const T* a, T* b, T* result) {
  using V = Native<T>;
#pragma GCC unroll 1
  for (int i = 0; i < Block<T>::kLanes; i += V::kLanes) {
    const formula::Real<V, false, false, kSubnormals> x = V::load(a + i), y = V::load(b + i);
    (kPow ? pow(x, y) : fmod(x, y)).lanes.store(result + i);
  }
}

template <class Primitive, class T, bool kSubnormals>
constexpr Function<T> function_of() {
  if constexpr (kSubnormals && Primitive::template kFlushes<Native<T>>) {
    return apply<Primitive, Native<T>, true>;
  } else {
    return apply<Primitive, Part<T>, false>;
  }
}

template <class T, bool kSubnormals, class List = formula::AllPrimitives>
struct Functions;

template <class T, bool kSubnormals, class... Primitives>
struct Functions<T, kSubnormals, formula::PrimitiveList<Primitives...>> {
  static constexpr Function<T> kAll[] = {
      function_of<Primitives, T, kSubnormals>()..., apply_binary<T, true, kSubnormals>,
      apply_binary<T, false, false>,
      apply_pair<formula::SigmoidOf, formula::SigmoidComplementOf, T, kSubnormals>,
      apply_pair<formula::SoftplusOf, formula::SigmoidOf, T, kSubnormals>};
};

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
template <Opcode kOpcode, bool kAbsorbs, class V>
MYOPS_INLINE void step(V& it, V a, void* b, int index) {
  using Real = formula::Real<V, kAbsorbs>;
  using Of = Conditions<V>;
  if constexpr (kOpcode == Opcode::load) it = a;
  if constexpr (kOpcode == Opcode::add) it = it + a;
  if constexpr (kOpcode == Opcode::subtract) it = it - a;
  if constexpr (kOpcode == Opcode::subtract_from) it = a - it;
  if constexpr (kOpcode == Opcode::multiply) it = (Real(it) * Real(a)).lanes;
  if constexpr (kOpcode == Opcode::divide) it = (Real(it) / Real(a)).lanes;
  if constexpr (kOpcode == Opcode::divide_into) it = (Real(a) / Real(it)).lanes;
  if constexpr (kOpcode == Opcode::maximum) it = select(math::is_nan(a), a, at_least(it, a));
  if constexpr (kOpcode == Opcode::minimum) it = select(math::is_nan(a), a, at_most(it, a));
  if constexpr (kOpcode == Opcode::less) Of::store(Of::less(it, a), b, index);
  if constexpr (kOpcode == Opcode::greater) Of::store(Of::less(a, it), b, index);
  if constexpr (kOpcode == Opcode::less_equal) Of::store(Of::less_equal(it, a), b, index);
  if constexpr (kOpcode == Opcode::greater_equal) Of::store(Of::less_equal(a, it), b, index);
  if constexpr (kOpcode == Opcode::equal) Of::store(Of::equal(it, a), b, index);
  if constexpr (kOpcode == Opcode::keep_if) it = Of::choose(b, index, it, a);
  if constexpr (kOpcode == Opcode::keep_unless) it = Of::choose(b, index, a, it);
}

template <Opcode kOpcode, bool kUniform, bool kAbsorbs, class T>
MYOPS_INLINE void step_block(Block<T>& it, const T* a, void* b) {
  using V = Native<T>;
  const V first = V::load(a);
  for_each_register(it, [&](V& part, int index) MYOPS_INLINE_LAMBDA {
    step<kOpcode, kAbsorbs>(part, kUniform ? first : V::load(a + index * V::kLanes), b, index);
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
MYOPS_INLINE void prefetch_block(const char* current) {
  MYOPS_UNROLL
  for (unsigned line = 0; line < sizeof(Block<T>); line += 64) {
    __builtin_prefetch(current + pointwise::cpu::kPrefetchBytes + line, 0, kLocality);
  }
}

// Each opcode ends in a jump of its own, which the processor predicts far better than a switch's.
template <class T, bool kAbsorbs>
int64_t run_blocks(const pointwise::cpu::Program& program, void** places, int64_t count,
                   Care care) {
#define MYOPS_TWINS(name) &&name, &&name##_uniform,
#define MYOPS_SINGLE(name) &&name,
  static const void* const kLabels[] = {MYOPS_FOR_EACH_OPCODE_WITH_TWIN(MYOPS_TWINS)
                                            MYOPS_FOR_EACH_OTHER_OPCODE(MYOPS_SINGLE)};
#undef MYOPS_TWINS
#undef MYOPS_SINGLE
  const Function<T>* functions =
      care >= Care::subnormals ? Functions<T, true>::kAll : Functions<T, false>::kAll;
  const auto at = [&](int place) { return static_cast<T*>(places[place]); };
  const Instruction* now = program.setup;
  int64_t done = -Block<T>::kLanes;  // The setup is one more round, which moves nothing on.
  Block<T> it = 0;
#define MYOPS_RUN(instruction) goto* kLabels[static_cast<int>((instruction)->opcode)]
  MYOPS_RUN(now);

#define MYOPS_TWINS(name)                                                                \
  name:                                                                                  \
  step_block<Opcode::name, false, kAbsorbs>(it, at(now->a), at(now->b));                 \
  MYOPS_RUN(++now);                                                                      \
  name##_uniform : step_block<Opcode::name, true, kAbsorbs>(it, at(now->a), at(now->b)); \
  MYOPS_RUN(++now);
  MYOPS_FOR_EACH_OPCODE_WITH_TWIN(MYOPS_TWINS)
#undef MYOPS_TWINS
square:
  it = it * it;
  MYOPS_RUN(++now);
store_result:
  if (care == Care::stop_if_spoilt && may_hold_nan(sum_of_registers(it) * 0)) return done;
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
  for (const int* place = program.advancing; done >= 0 && *place >= 0; ++place) {
    char* const moved = static_cast<char*>(places[*place]) + sizeof(Block<T>);
    places[*place] = moved;
    // More streams than these would push one another, and the slots, out of the first-level cache.
    place - program.advancing < 3 ? prefetch_block<T, 3>(moved) : prefetch_block<T, 2>(moved);
  }
  done += Block<T>::kLanes;
  if (done >= count) return count;
  MYOPS_RUN(now = program.body);
#undef MYOPS_RUN
}

template <class T>
int64_t run(const pointwise::cpu::Program& program, void** places, int64_t count, Care care) {
  return care == Care::subnormals_and_absorbing_zero
             ? run_blocks<T, true>(program, places, count, care)
             : run_blocks<T, false>(program, places, count, care);
}

static_assert(Block<float>::kLanes <= pointwise::cpu::kMaxStep);

}  // namespace
}  // namespace myops::inline MYOPS_ISA::interpreter

template <>
constinit const myops::pointwise::cpu::Interpreters
    myops::IsaTable<myops::pointwise::cpu::Interpreters, void, myops::Isa::MYOPS_ISA>::table = {
        {interpreter::run<float>, interpreter::Block<float>::kLanes},
        {interpreter::run<double>, interpreter::Block<double>::kLanes},
};
