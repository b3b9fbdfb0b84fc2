// A formula as text, which is how it travels in pickles and exported programs:
//
//   myops formula 1        the version of this format
//   ricker(x; width=1)     the signature
//   zero_absorbs           only if all of its steps do
//   argument 0             one line for each step, numbered from 0
//   constant 0.5
//   multiply 0 1           a step names the earlier steps that it reads
//   absorbing tanh 2       if only some steps have zero_absorbs, this word marks them
//   mean 1 3               a reduction's axes come first: a bit for each, from the last
//   results 4
#pragma once

#include <myops/formula/graph.h>

#include <optional>
#include <string>

namespace myops::formula {

// Enough for 2,000 of PyTorch's operators.
inline constexpr int kMaxStepsInText = 50'000;

struct Description {
  std::string signature;
  Graph graph;
};

// Refuses malformed text, and names the line.
MYOPS_API Description parse(std::string_view text);
MYOPS_API std::string to_text(const Description& formula);

// The word that stands for a step's operation or primitive, and a step of that kind.
MYOPS_API std::string_view name_of(const Step& step);
MYOPS_API std::optional<Step> step_named(std::string_view name);

// Whether it has steps with operands, and all of them have zero_absorbs.
bool absorbs_throughout(const Graph& graph);

// The shortest decimal text that gives the number back.
std::string to_text(double number);

// The number that starts the text, in any locale, and how many characters it has: 0 if there is
// none, or if it overflows. Apple's library lacks std::from_chars for it.
std::pair<double, size_t> leading_number(std::string_view text);

}  // namespace myops::formula
