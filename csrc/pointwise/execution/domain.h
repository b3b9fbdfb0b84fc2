// What parameters given as numbers must satisfy, as in "sigma > 0, shift != 0".
#pragma once

#include <myops/formula/signature.h>

#include <string>
#include <vector>

namespace myops::pointwise {

// One clause of a domain.
struct Constraint {
  static std::vector<Constraint> parse(std::string_view domain,
                                       const formula::Signature& signature);

  [[nodiscard]] bool admits(double value) const {
    if (value == limit) return admits_equal;
    return value < limit ? admits_less : admits_greater;
  }

  int position;
  double limit;
  bool admits_less, admits_equal, admits_greater;
  std::string text;  // "> 0"
};

}  // namespace myops::pointwise
