// Writes graphs as C++: for loops on the CPU and on CUDA, and as a formula's header.
#pragma once

#include <myops/formula/text.h>

namespace myops::formula {

// More would overflow a CUDA launch.
inline constexpr int kMostCompiledArguments = 16;

MYOPS_API bool is_worth_compiling(const Description& formula);

// The function `void name(const Sources& in, Number* out)`, for a lowered graph. `Number` is a
// Real, or any other type that has the spellings of operations.h.
MYOPS_API std::string to_function(const Graph& graph, Arguments arguments, std::string_view name);

// A header for myops_add_activations that records the same graph, with a struct of this name.
MYOPS_API std::string to_header(const Description& formula, std::string_view struct_name);

// A string literal, in C++ and in JSON. It has nothing that is special to CMake's lists.
std::string to_literal(std::string_view text);

}  // namespace myops::formula
