// Writes a graph as CUDA C++, for ATen's jiterator to compile at run time.
#pragma once

#include <myops/formula/graph.h>

#include <string>

namespace myops::pointwise::nvrtc {

inline constexpr const char* kFunctionName = "myops_pass";

// With addresses, an element's index is the first input times this, plus the second.
inline constexpr int64_t kIndexRadix = 1024;

enum class Given : char { unread = '-', tensor = 't', number = 'n' };

struct Request {
  const formula::Graph& graph;  // Lowered.
  formula::Arguments arguments;
  std::vector<Given> given;  // For each argument.
};

// The function takes each tensor's element, then each number as a double, then a reference for each
// result.
MYOPS_API std::string source_of(const Request& request);

// For more tensors than the jiterator takes. The function reads and writes memory itself. It takes
// the two parts of the index, the number of elements, each tensor's address and the period with
// which it repeats, each number, each result's address, and a reference that it sets to 0.
MYOPS_API std::string source_with_addresses(const Request& request);

}  // namespace myops::pointwise::nvrtc
