// A formula as text, which is how it travels in pickles and exported programs:
//
//   myops formula 1        the version of this format
//   ricker(x; width=1)     the signature
//   zero_absorbs           only if it does
//   argument 0             one line for each step, numbered from 0
//   constant 0.5
//   multiply 0 1           a step names the earlier steps that it reads
//   tanh 2
//   results 3
#pragma once

#include <myops/formula/graph.h>

namespace myops::formula {

// Enough for 2,000 of PyTorch's operators.
inline constexpr int kMaxStepsInText = 50'000;

struct Description {
  std::string signature;
  bool zero_absorbs = false;
  Graph graph;
};

// Refuses malformed text with a c10::ValueError that names the line.
MYOPS_API Description parse(std::string_view text);
MYOPS_API std::string to_text(const Description& formula);

// A hash of its text, which is its identity.
MYOPS_API std::string version_of(const Description& formula);

// The formula as a header for myops_add_activations, with a struct of this name.
MYOPS_API std::string to_header(const Description& formula, std::string_view struct_name);

// The word that stands for a step's operation or primitive.
MYOPS_API std::string_view name_of(const Step& step);

// The shortest decimal text that gives the number back.
std::string to_text(double number);

}  // namespace myops::formula
