#pragma once

#include <type_traits>

// Code that is compiled once for each instruction set lives in a namespace of that name, so the
// linker cannot give a baseline caller the AVX-512 copy of an inline function.
#ifndef MYOPS_ISA
#define MYOPS_ISA baseline
#endif

#ifdef __CUDACC__
#define MYOPS_INLINE __host__ __device__ __forceinline__
#elif defined(__OPTIMIZE__)
#define MYOPS_INLINE __attribute__((always_inline)) inline
#else
#define MYOPS_INLINE inline
#endif

#ifdef __CUDACC__
#define MYOPS_COLD __host__ __device__ __noinline__
#define MYOPS_UNROLL _Pragma("unroll")
#define MYOPS_ROLLED _Pragma("unroll 1")
#else
#define MYOPS_COLD __attribute__((noinline, cold))
#define MYOPS_UNROLL _Pragma("GCC unroll 64")
#define MYOPS_ROLLED
#endif

#if defined(__OPTIMIZE__) && !defined(__CUDACC__)
#define MYOPS_INLINE_LAMBDA __attribute__((always_inline))
#else
#define MYOPS_INLINE_LAMBDA
#endif

#define MYOPS_API __attribute__((visibility("default")))

namespace myops::inline MYOPS_ISA::math {

template <class T>
concept Literal = std::is_arithmetic_v<T>;

inline constexpr double kInfinity = __builtin_huge_val();
inline constexpr double kNaN = __builtin_nan("");

}  // namespace myops::inline MYOPS_ISA::math
