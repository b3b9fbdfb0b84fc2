// The graph's code also runs in the generator, which has no torch. So whatever links that code
// defines these two. In the library they throw c10::ValueError and c10::Error.
#pragma once

#include <myops/formula/compiler.h>

#include <sstream>
#include <string>

namespace myops::formula {

[[noreturn]] MYOPS_API void refuse_value(const std::string& message);
[[noreturn]] MYOPS_API void fail(const std::string& message);

std::string concat(const auto&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

}  // namespace myops::formula
