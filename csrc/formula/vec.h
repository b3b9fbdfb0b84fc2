// Vec<T, N> is one register of N lanes, and a plain scalar when N is 1, as in CUDA code.
// Twin<V> is two of V worked in step, which keeps several registers in flight.
#pragma once

#include <myops/formula/instructions.h>

#include <cstring>

namespace myops::inline MYOPS_ISA::math {

template <class T>
using UnsignedOf = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
template <class T>
using SignedOf = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <class T, int N>
struct Vec {
  using Element = T;
  using Register = instructions::Register<T, N>;
  using Bits = Vec<UnsignedOf<T>, N>;
  using Mask = Vec<std::conditional_t<N == 1, bool, SignedOf<T>>, N>;
  static constexpr int kLanes = N;

  Register lanes;

  Vec() = default;
  // Subtracting zero spreads a scalar over the lanes and keeps the sign of -0.
  MYOPS_INLINE Vec(Literal auto value) : lanes(static_cast<T>(value) - Register{}) {}

  MYOPS_INLINE static Vec of(Register lanes) {
    Vec result;
    result.lanes = lanes;
    return result;
  }

  // `from` needs no more than an element's alignment.
  MYOPS_INLINE static Vec load(const T* from) {
    if constexpr (N == 1) return of(*from);
    Register lanes;
    memcpy(&lanes, from, sizeof lanes);
    return of(lanes);
  }
  MYOPS_INLINE void store(T* to) const {
    if constexpr (N == 1) {
      *to = lanes;
    } else {
      memcpy(to, &lanes, sizeof lanes);
    }
  }

  MYOPS_INLINE static Vec from_bits(Bits bits) { return of(reinterpret<Register>(bits.lanes)); }
  MYOPS_INLINE friend Bits bits_of(Vec a) {
    return Bits::of(reinterpret<typename Bits::Register>(a.lanes));
  }

  MYOPS_INLINE friend Vec operator+(Vec a, Vec b) { return of(a.lanes + b.lanes); }
  MYOPS_INLINE friend Vec operator-(Vec a, Vec b) { return of(a.lanes - b.lanes); }
  MYOPS_INLINE friend Vec operator*(Vec a, Vec b) { return of(a.lanes * b.lanes); }
  MYOPS_INLINE friend Vec operator/(Vec a, Vec b) { return of(a.lanes / b.lanes); }
  MYOPS_INLINE friend Vec operator&(Vec a, Vec b) { return of(a.lanes & b.lanes); }
  MYOPS_INLINE friend Vec operator|(Vec a, Vec b) { return of(a.lanes | b.lanes); }
  MYOPS_INLINE friend Vec operator^(Vec a, Vec b) { return of(a.lanes ^ b.lanes); }
  MYOPS_INLINE friend Vec operator<<(Vec a, int count) { return of(a.lanes << count); }
  MYOPS_INLINE friend Vec operator>>(Vec a, int count) { return of(a.lanes >> count); }
  MYOPS_INLINE friend Vec operator-(Vec a) { return of(-a.lanes); }
  MYOPS_INLINE friend Vec operator~(Vec a) {
    if constexpr (std::is_same_v<T, bool>) {
      return of(!a.lanes);
    } else {
      return of(~a.lanes);
    }
  }
  MYOPS_INLINE friend Mask operator<(Vec a, Vec b) { return Mask::of(a.lanes < b.lanes); }
  MYOPS_INLINE friend Mask operator<=(Vec a, Vec b) { return Mask::of(a.lanes <= b.lanes); }
  MYOPS_INLINE friend Mask operator==(Vec a, Vec b) { return Mask::of(a.lanes == b.lanes); }
  MYOPS_INLINE friend Mask operator!=(Vec a, Vec b) { return Mask::of(a.lanes != b.lanes); }

  MYOPS_INLINE friend Vec select(Mask mask, Vec a, Vec b) {
    return of(mask.lanes ? a.lanes : b.lanes);
  }
  // Both keep a NaN in `x`, and are one instruction.
  MYOPS_INLINE friend Vec at_most(Vec x, Vec limit) {
    return of(instructions::lesser(limit.lanes, x.lanes));
  }
  MYOPS_INLINE friend Vec at_least(Vec x, Vec limit) {
    return of(instructions::greater(limit.lanes, x.lanes));
  }

  // a * b + c, rounded once if the processor can do that and twice if not.
  MYOPS_INLINE friend Vec mul_add(Vec a, Vec b, Vec c) {
    if constexpr (instructions::kHasFma) {
      return of(instructions::fma(a.lanes, b.lanes, c.lanes));
    } else {
      return a * b + c;
    }
  }
  // As mul_add, but a product of floats is exact on every processor.
  MYOPS_INLINE friend Vec exact_mul_add(Vec a, Vec b, Vec c) {
    if constexpr (instructions::kHasFma || sizeof(T) == sizeof(double)) {
      return mul_add(a, b, c);
    } else {
      return (a.template to<double>() * b.template to<double>() + c.template to<double>())
          .template to<T>();
    }
  }
  MYOPS_INLINE friend Vec square_root(Vec a) { return of(instructions::sqrt(a.lanes)); }
  MYOPS_INLINE friend bool any(Vec mask) { return instructions::any(mask.lanes); }

  MYOPS_INLINE friend Mask either_is_nan(Vec a, Vec b) {
    return Mask::of(instructions::either_is_nan(a.lanes, b.lanes));
  }
  MYOPS_INLINE friend bool may_hold_nan(Vec a) { return any(either_is_nan(a, a)); }

  // Converts each lane as a cast would.
  template <class U>
  [[nodiscard]] MYOPS_INLINE Vec<U, N> to() const {
    if constexpr (N == 1) {
      return Vec<U, N>::of(static_cast<U>(lanes));
    } else {
      return Vec<U, N>::of(__builtin_convertvector(lanes, instructions::Register<U, N>));
    }
  }

 private:
  template <class To, class From>
  MYOPS_INLINE static To reinterpret(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
  }
};

template <class V>
struct Twin {
  using Element = typename V::Element;
  using Bits = Twin<typename V::Bits>;
  using Mask = Twin<typename V::Mask>;
  static constexpr int kLanes = 2 * V::kLanes;

  V low, high;

  Twin() = default;
  MYOPS_INLINE Twin(Literal auto value) : low(value), high(value) {}
  MYOPS_INLINE Twin(V first, V second) : low(first), high(second) {}

  MYOPS_INLINE static Twin load(const Element* from) {
    return {V::load(from), V::load(from + V::kLanes)};
  }
  MYOPS_INLINE void store(Element* to) const {
    low.store(to);
    high.store(to + V::kLanes);
  }
  MYOPS_INLINE static Twin from_bits(Bits a) { return {V::from_bits(a.low), V::from_bits(a.high)}; }

#define MYOPS_UNARY(Result, name) \
  MYOPS_INLINE friend Result name(Twin a) { return {name(a.low), name(a.high)}; }
#define MYOPS_BINARY(Result, name)                     \
  MYOPS_INLINE friend Result name(Twin a, Twin b) {    \
    return {name(a.low, b.low), name(a.high, b.high)}; \
  }
#define MYOPS_TERNARY(First, name)                                    \
  MYOPS_INLINE friend Twin name(First a, Twin b, Twin c) {            \
    return {name(a.low, b.low, c.low), name(a.high, b.high, c.high)}; \
  }
  MYOPS_UNARY(Bits, bits_of)
  MYOPS_UNARY(Twin, operator-)
  MYOPS_UNARY(Twin, operator~)
  MYOPS_UNARY(Twin, square_root)
  MYOPS_BINARY(Twin, operator+)
  MYOPS_BINARY(Twin, operator-)
  MYOPS_BINARY(Twin, operator*)
  MYOPS_BINARY(Twin, operator/)
  MYOPS_BINARY(Twin, operator&)
  MYOPS_BINARY(Twin, operator|)
  MYOPS_BINARY(Twin, operator^)
  MYOPS_BINARY(Twin, at_most)
  MYOPS_BINARY(Twin, at_least)
  MYOPS_BINARY(Mask, operator<)
  MYOPS_BINARY(Mask, operator<=)
  MYOPS_BINARY(Mask, operator==)
  MYOPS_BINARY(Mask, operator!=)
  MYOPS_BINARY(Mask, either_is_nan)
  MYOPS_TERNARY(Mask, select)
  MYOPS_TERNARY(Twin, mul_add)
  MYOPS_TERNARY(Twin, exact_mul_add)
#undef MYOPS_UNARY
#undef MYOPS_BINARY
#undef MYOPS_TERNARY

  MYOPS_INLINE friend Twin operator<<(Twin a, int count) {
    return {a.low << count, a.high << count};
  }
  MYOPS_INLINE friend Twin operator>>(Twin a, int count) {
    return {a.low >> count, a.high >> count};
  }
  MYOPS_INLINE friend bool any(Twin mask) { return any(mask.low | mask.high); }
  MYOPS_INLINE friend bool may_hold_nan(Twin a) {
    if constexpr (requires { a.low.low.lanes[0]; }) {
      return instructions::any_is_nan(a.low.low.lanes, a.low.high.lanes, a.high.low.lanes,
                                      a.high.high.lanes);
    } else {
      return any(either_is_nan(a.low, a.high));
    }
  }
};

template <class V>
concept IsTwin = requires(V v) { v.low; };

// `Function::of` on each register of the operands in turn.
template <class Function, class V, class... Others>
MYOPS_INLINE V on_registers(V first, Others... others) {
  if constexpr (IsTwin<V>) {
    return {on_registers<Function>(first.low, others.low...),
            on_registers<Function>(first.high, others.high...)};
  } else {
    return V::of(Function::of(first.lanes, others.lanes...));
  }
}

template <class V>
MYOPS_INLINE auto sum_of_registers(V block) {
  if constexpr (IsTwin<V>) {
    return sum_of_registers(block.low + block.high);
  } else {
    return block;
  }
}

template <class V, int kCount>
struct RepeatedOf {
  using type = Twin<typename RepeatedOf<V, kCount / 2>::type>;
};
template <class V>
struct RepeatedOf<V, 1> {
  using type = V;
};
// kCount, a power of two, of V.
template <class V, int kCount>
using Repeated = typename RepeatedOf<V, kCount>::type;

#if defined(MYOPS_REGISTER_BYTES)
inline constexpr int kRegisterBytes = MYOPS_REGISTER_BYTES;
#elif defined(__AVX512DQ__)
inline constexpr int kRegisterBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kRegisterBytes = 32;
#else
inline constexpr int kRegisterBytes = 16;
#endif

// The widest register of the instruction set being compiled.
template <class T>
using Native = Vec<T, kRegisterBytes / sizeof(T)>;

}  // namespace myops::inline MYOPS_ISA::math
