// The one parser of signatures such as "snake(x; alpha, beta=alpha)".
#pragma once

#include <myops/formula/compiler.h>

#include <string_view>

namespace myops::formula {

inline constexpr int kMaxArguments = 64;

// In a constant expression the call is a compiler error, which shows the reason.
[[noreturn]] MYOPS_API void refuse_signature(std::string_view text, const char* reason);

constexpr std::string_view trimmed(std::string_view text) {
  while (!text.empty() && text.front() == ' ') text.remove_prefix(1);
  while (!text.empty() && text.back() == ' ') text.remove_suffix(1);
  return text;
}

// Removes and returns the text before `separator`, or all of it.
constexpr std::string_view take_until(std::string_view& text, char separator) {
  size_t end = 0;
  while (end < text.size() && text[end] != separator) ++end;
  const std::string_view head = text.substr(0, end);
  text.remove_prefix(end < text.size() ? end + 1 : end);
  return trimmed(head);
}

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

constexpr bool is_identifier(std::string_view text) {
  for (const char letter : text) {
    const bool alphabetic = (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
    if (!alphabetic && !is_digit(letter) && letter != '_') return false;
  }
  return !text.empty() && !is_digit(text.front());
}

constexpr bool is_decimal(std::string_view text) {
  bool has_digit = false;
  for (const char letter : text) {
    has_digit = has_digit || is_digit(letter);
    if (!is_digit(letter) && letter != '.' && letter != '+' && letter != '-' && letter != 'e' &&
        letter != 'E') {
      return false;
    }
  }
  return has_digit;
}

// It points into the text, which must outlive it.
struct Signature {
  struct Argument {
    std::string_view name;
    std::string_view default_value;  // As written, or empty.
    int same_as = -1;                // The position of the parameter that is its default.
  };

  constexpr explicit Signature(std::string_view written) : text(written) {
    std::string_view rest = trimmed(text);
    const bool closed = rest.ends_with(')');
    if (closed) rest.remove_suffix(1);
    name = take_until(rest, '(');
    for (auto listed = take_until(rest, ';'); !listed.empty();) add({take_until(listed, ','), {}});
    inputs = size;
    if (!closed || !is_identifier(name) || inputs == 0) {
      refuse_signature(text, "a signature looks like 'gaussian(x; mean=0, sigma=1)'");
    }
    for (rest = trimmed(rest); !rest.empty();) {
      std::string_view value = take_until(rest, ',');
      const std::string_view parameter = take_until(value, '=');
      value = trimmed(value);
      const int same_as = position_of(value);
      if (!value.empty() && same_as < inputs && (is_identifier(value) || !is_decimal(value))) {
        refuse_signature(text, "a default must be a number or an earlier parameter");
      }
      add({parameter, value, same_as});
    }
  }

  // -1 if there is none.
  [[nodiscard]] constexpr int position_of(std::string_view argument) const {
    for (int i = 0; i < size; ++i) {
      if (arguments[i].name == argument) return i;
    }
    return -1;
  }

  std::string_view text;
  std::string_view name;
  Argument arguments[kMaxArguments]{};  // The inputs, and then the parameters.
  int size = 0;
  int inputs = 0;

 private:
  constexpr void add(const Argument& argument) {
    if (size == kMaxArguments) refuse_signature(text, "a formula takes at most 64 arguments");
    if (!is_identifier(argument.name) || position_of(argument.name) >= 0) {
      refuse_signature(text, "each argument needs an identifier of its own");
    }
    arguments[size++] = argument;
  }
};

}  // namespace myops::formula
