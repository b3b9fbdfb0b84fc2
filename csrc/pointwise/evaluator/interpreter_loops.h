// The Interpreters table, compiled once for each instruction set.
#pragma once

#include <myops/formula/primitives.h>
#include <myops/formula/real.h>
#include <myops/pointwise/evaluator/interpreter.h>
#include <myops/runtime/capability.h>

namespace myops::inline MYOPS_ISA::interpreter {
namespace {

using math::Native;
using pointwise::cpu::Care;
using pointwise::cpu::Instruction;
using pointwise::cpu::Opcode;

constexpr int kRegisters = 8;
constexpr int kPrefetchBytes = 1024;

template <class T>
using Block = math::Repeated<Native<T>, kRegisters>;

// A primitive needs registers of its own, so it takes a block in parts, through memory.
template <class T>
constexpr int kInFlight = math::kRegisterBytes > 16 && sizeof(T) == 4 ? 4 : 2;
template <class T>
using Part = math::Repeated<Native<T>, Isa::MYOPS_ISA == Isa::portable16 ? 1 : kInFlight<T>>;

template <class T>
using Function = void (*)(const T* a, const T* b, T* result);

template <class Primitive, class V, bool kSubnormals>
void apply(const typename V::Element* a, const typename V::Element* /*b*/,
           typename V::Element* result) {
#pragma GCC unroll 1
  for (int i = 0; i < Block<typename V::Element>::kLanes; i += V::kLanes) {
    formula::Real<V, false, false, kSubnormals>(V::load(a + i))
        .template apply<Primitive>()
        .lanes.store(result + i);
  }
}

template <class T, bool kPow, bool kSubnormals>
void apply_binary(const T* a, const T* b, T* result) {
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
  static constexpr Function<T> kAll[] = {function_of<Primitives, T, kSubnormals>()...,
                                         apply_binary<T, true, kSubnormals>,
                                         apply_binary<T, false, false>};
};

template <class V>
MYOPS_INLINE V as_number(typename V::Mask mask) {
  return __builtin_bit_cast(V, mask);
}

template <class V>
MYOPS_INLINE V blend(V condition, V a, V b) {
  return V::from_bits(bits_of(b) ^ ((bits_of(a) ^ bits_of(b)) & bits_of(condition)));
}

template <class V>
MYOPS_INLINE bool may_be_spoilt(V block) {
  const auto half = block.low + block.high;
  const auto quarter = half.low + half.high;
  return may_hold_nan((quarter.low + quarter.high) * 0);
}

// False if it stopped at a spoilt result.
template <class T, bool kAbsorbs>
MYOPS_INLINE bool execute(const Instruction* next, void* const* places,
                          const Function<T>* functions, bool checks) {
  using V = Block<T>;
  using Real = formula::Real<V, kAbsorbs>;
  V it = 0;
  for (;; ++next) {
    T* const a = static_cast<T*>(places[next->a]);
    const auto b = [&] { return static_cast<T*>(places[next->b]); };
    switch (next->opcode) {
      case Opcode::load:
        it = V::load(a);
        break;
      case Opcode::store_result:
        if (checks && may_be_spoilt(it)) [[unlikely]] return false;
        it.store(a);
        break;
      case Opcode::store:
        it.store(a);
        break;
      case Opcode::add:
        it = it + V::load(a);
        break;
      case Opcode::subtract:
        it = it - V::load(a);
        break;
      case Opcode::subtract_from:
        it = V::load(a) - it;
        break;
      case Opcode::multiply:
        it = (Real(it) * Real(V::load(a))).lanes;
        break;
      case Opcode::square:
        it = it * it;
        break;
      case Opcode::divide:
        it = (Real(it) / Real(V::load(a))).lanes;
        break;
      case Opcode::divide_into:
        it = (Real(V::load(a)) / Real(it)).lanes;
        break;
      case Opcode::less:
        it = as_number<V>(it < V::load(a));
        break;
      case Opcode::greater:
        it = as_number<V>(V::load(a) < it);
        break;
      case Opcode::less_equal:
        it = as_number<V>(it <= V::load(a));
        break;
      case Opcode::greater_equal:
        it = as_number<V>(V::load(a) <= it);
        break;
      case Opcode::equal:
        it = as_number<V>(it == V::load(a));
        break;
      case Opcode::logical_and:
        it = V::from_bits(bits_of(it) & bits_of(V::load(a)));
        break;
      case Opcode::logical_or:
        it = V::from_bits(bits_of(it) | bits_of(V::load(a)));
        break;
      case Opcode::logical_not:
        it = V::from_bits(~bits_of(it));
        break;
      case Opcode::choose:
        it = blend(it, V::load(a), V::load(b()));
        break;
      case Opcode::keep_if:
        it = blend(V::load(a), it, V::load(b()));
        break;
      case Opcode::keep_unless:
        it = blend(V::load(a), V::load(b()), it);
        break;
      case Opcode::call:
        functions[next->function](a, b(), static_cast<T*>(places[next->c]));
        it = V::load(static_cast<T*>(places[next->c]));
        break;
      case Opcode::end:
        return true;
      default:
        __builtin_unreachable();
    }
  }
}

template <class T, bool kAbsorbs>
int64_t run_blocks(const pointwise::cpu::Program& program, void** places, int64_t count, Care care) {
  const Function<T>* functions =
      care >= Care::subnormals ? Functions<T, true>::kAll : Functions<T, false>::kAll;
  // The setup comes first, as one more round that moves nothing on.
  for (int64_t done = -Block<T>::kLanes; done < count; done += Block<T>::kLanes) {
    const bool sets_up = done < 0;
    if (!execute<T, kAbsorbs>(sets_up ? program.setup : program.body, places, functions,
                              care == Care::stop_if_spoilt)) {
      return done;
    }
    for (const int* place = program.advancing; !sets_up && *place >= 0; ++place) {
      char* const moved = static_cast<char*>(places[*place]) + sizeof(Block<T>);
      places[*place] = moved;
      MYOPS_UNROLL
      for (unsigned line = 0; line < sizeof(Block<T>); line += 64) {
        __builtin_prefetch(moved + kPrefetchBytes + line);
      }
    }
  }
  return count;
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
