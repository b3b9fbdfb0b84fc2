// What the build needs to know of formulas, as JSON that the compiler writes into an object file.
// The build reads it from there, so it runs nothing and can cross-compile.
#pragma once

#include <myops/formula/signature.h>

#include <type_traits>

namespace myops::pointwise::facts {

// With no room, it only counts.
template <int kRoom>
struct Text {
  constexpr Text& operator<<(std::string_view plain) {
    for (const char letter : plain) {
      if (size < kRoom) letters[size] = letter;
      ++size;
    }
    return *this;
  }

  // Escapes what is special to JSON or to CMake's lists.
  constexpr Text& field(std::string_view key, std::string_view value) {
    *this << "\"" << key << "\":\"";
    for (const char& letter : value) {
      const bool is_control = letter >= 0 && letter < ' ';
      if (is_control || letter == '"' || letter == '\\' || letter == ';' || letter == '[' ||
          letter == ']') {
        constexpr std::string_view kDigits = "0123456789abcdef";
        *this << "\\u00" << kDigits.substr(letter / 16, 1) << kDigits.substr(letter % 16, 1);
      } else {
        *this << std::string_view(&letter, 1);
      }
    }
    return *this << "\",";
  }

  constexpr void number(int value) {
    if (value < 0) *this << "-";
    const int magnitude = value < 0 ? -value : value;
    if (magnitude >= 10) number(magnitude / 10);
    *this << std::string_view("0123456789").substr(magnitude % 10, 1);
  }

  char letters[kRoom + 1]{};
  int size = 0;
};

// From a list such as "alpha_p=0.8, alpha_n=0.8". Empty if it is not there.
constexpr std::string_view value_in(std::string_view list, std::string_view name) {
  while (!list.empty()) {
    std::string_view entry = formula::take_until(list, ',');
    if (formula::take_until(entry, '=') == name) return formula::trimmed(entry);
  }
  return {};
}

template <class T>
concept HasSignature = std::is_pointer_v<decltype(&T::signature)> && requires {
  typename std::integral_constant<size_t, std::string_view(T::signature).size()>;
};

// Adds an object and a comma, if the struct is a formula.
template <class Struct, class Text>
constexpr void state(Text& text, int header, std::string_view qualified_name) {
  if constexpr (HasSignature<Struct>) {
    const formula::Signature signature(Struct::signature);
    std::string_view initial;
    int channel_dim = -1;
    if constexpr (requires { Struct::initial; }) initial = Struct::initial;
    if constexpr (requires { Struct::channel_dim; }) channel_dim = Struct::channel_dim;
    text << "{";
    text.field("struct", qualified_name).field("signature", signature.text);
    text.field("name", signature.name);
    if constexpr (requires { Struct::description; }) text.field("description", Struct::description);
    if constexpr (requires { Struct::builtin; }) text.field("builtin", Struct::builtin);
    if constexpr (requires { requires Struct::positional_inplace; }) {
      text << "\"positional_inplace\":true,";
    }
    (text << "\"header\":").number(header);
    (text << ",\"channel_dim\":").number(channel_dim);
    (text << ",\"inputs\":").number(signature.inputs);
    text << ",\"arguments\":[";
    for (int i = 0; i < signature.size; ++i) {
      const auto& [name, default_value, same_as] = signature.arguments[i];
      text << (i == 0 ? "{" : ",{");
      text.field("name", name).field("default", default_value);
      text.field("initial", value_in(initial, name));
      text << "\"follows\":" << (same_as >= 0 ? "true}" : "false}");
    }
    text << "]},";
  }
}

// `kStateAll(text)` calls `state` for each struct.
template <auto kStateAll>
constexpr auto gather() {
  constexpr auto kWrite = []<int kRoom>(Text<kRoom> text) {
    kStateAll(text << "\nmyops-facts[");
    return text << "null]\n";
  };
  return kWrite(Text<kWrite(Text<0>{}).size>{});
}

}  // namespace myops::pointwise::facts
