// What a step of a graph can do. This is the only list: the parser, the source writer and Python
// read the table, and whatever computes or differentiates a step has a switch with no default.
#pragma once

#include <cstdint>
#include <string_view>

// Each row has:
//   its enumerator, and its name in a formula's text
//   the kinds of its operands a, b and c, and of its result: (n)umber, (c)ondition or (r)oute
//   how C++ spells it, if that is just an expression of its operands
//
// Add rows at the end, since a row's number decides the canonical order of stored text.
// clang-format off
#define MYOPS_FOR_EACH_OPERATION(X)                                                                \
  X(argument,        "argument",        "",    'n', "")                                            \
  X(constant,        "constant",        "",    'n', "")                                            \
  X(primitive,       "",                "n",   'n', "")                                            \
  X(add,             "add",             "nn",  'n', "$a + $b")                                     \
  X(subtract,        "subtract",        "nn",  'n', "$a - $b")                                     \
  X(multiply,        "multiply",        "nn",  'n', "$a * $b")                                     \
  X(divide,          "divide",          "nn",  'n', "$a / $b")                                     \
  X(power,           "pow",             "nn",  'n', "pow($a, $b)")                                 \
  X(less,            "less",            "nn",  'c', "$a < $b")                                     \
  X(less_equal,      "less_equal",      "nn",  'c', "$a <= $b")                                    \
  X(equal,           "equal",           "nn",  'c', "$a == $b")                                    \
  X(logical_and,     "and",             "cc",  'c', "$a & $b")                                     \
  X(logical_or,      "or",              "cc",  'c', "$a | $b")                                     \
  X(logical_not,     "not",             "c",   'c', "!$a")                                         \
  X(where,           "where",           "nnc", 'n', "where($c, $a, $b)")                           \
  X(fmod,            "fmod",            "nn",  'n', "fmod($a, $b)")                                \
  /* Where a and b tie, each gets half of the gradient. A NaN in either is the result. */          \
  X(maximum,         "maximum",         "nn",  'n', "maximum($a, $b)")                             \
  X(minimum,         "minimum",         "nn",  'n', "minimum($a, $b)")                             \
  X(stop_gradient,   "stop_gradient",   "n",   'n', "detach($a)")                                  \
  /* The value of a. Its gradient goes, not to a, but along the list of routes from b on. */       \
  X(custom_gradient, "custom_gradient", "nr",  'n', "")                                            \
  /* The step a gets the gradient that the step b computes. c is the next route, if any. */        \
  X(route,           "route",           "nnr", 'r', "")                                            \
  /* In a route's rule, these two are the custom_gradient step's gradient and its value. */        \
  X(incoming,        "incoming",        "",    'n', "grad")                                        \
  X(own_result,      "own_result",      "",    'n', "result")                                      \
  /* The result's ElementType as a number, which chooses among constants. */                       \
  X(type_index,      "type_index",      "",    'n', "type_index(a0)")                              \
  /* a, rounded to the result's type, if it is computed wider. */                                    \
  X(cast,            "cast",            "n",   'n', "cast_to_result_type($a)")                     \
  /* The same, if a or b comes from a tensor of that type, and neither from a wider one. */        \
  X(narrow,          "narrow",          "nn",  'n', "narrow_unless_promoted($a, $b)")              \
  /* The value of a. A formula that has this step is computed in float64, for every type. */       \
  X(widen,           "widen",           "n",   'n', "in_float64($a)")
// clang-format on

// For switches that compute: with stop_gradient, these are the operations that `lower` removes.
#define MYOPS_LOWERED_AWAY                            \
  Operation::custom_gradient : case Operation::route: \
  case Operation::incoming:                           \
  case Operation::own_result:                         \
  case Operation::type_index:                         \
  case Operation::cast:                               \
  case Operation::narrow:                             \
  case Operation::widen

namespace myops::formula {

enum class Operation : uint8_t {
#define MYOPS_ENUMERATOR(enumerator, ...) enumerator,
  MYOPS_FOR_EACH_OPERATION(MYOPS_ENUMERATOR)
#undef MYOPS_ENUMERATOR
};

struct OperationRow {
  std::string_view name;
  std::string_view reads;
  char gives;
  std::string_view spelling;
};

inline constexpr OperationRow kOperations[] = {
#define MYOPS_ROW(enumerator, ...) {__VA_ARGS__},
    MYOPS_FOR_EACH_OPERATION(MYOPS_ROW)
#undef MYOPS_ROW
};

constexpr const OperationRow& row_of(Operation operation) {
  return kOperations[static_cast<int>(operation)];
}

}  // namespace myops::formula
