// The two notations that formula headers use: signatures and domains.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace myops::pointwise {

// "snake(x; alpha, beta=alpha)"
struct Signature {
  struct Name {
    std::string text;
    std::string default_value;  // As written, or empty.
    int same_as = -1;           // The position of the parameter that is its default.
  };

  explicit Signature(std::string_view text);

  [[nodiscard]] int size() const { return static_cast<int>(names.size()); }
  [[nodiscard]] int position_of(std::string_view name) const;  // Or -1.

  std::string name;
  std::vector<Name> names;
  int inputs = 0;
};

// One clause of a domain such as "sigma > 0, shift != 0".
struct Constraint {
  static std::vector<Constraint> parse(std::string_view domain, const Signature& signature);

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
