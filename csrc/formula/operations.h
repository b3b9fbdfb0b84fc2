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
  X(widen,           "widen",           "n",   'n', "in_float64($a)")                              \
  /* Up to `nonempty`, the step's number $n has a bit for each axis, from the last. See axes.h. */ \
  X(mean,            "mean",            "n",   'n', "mean_over($n, $a)")                           \
  /* The mean of a, times the length of b, rounded once. With b = a, that is a's sum. */           \
  X(sum,             "sum",             "nn",  'n', "sum_over($n, $a, $b)")                        \
  X(amax,            "amax",            "n",   'n', "max_over($n, $a)")                            \
  /* How many elements a has along the axes. */                                                    \
  X(length,          "length",          "n",   'n', "length_along($n, $a)")                        \
  /* The element's place along the one axis. */                                                    \
  X(index,           "index",           "",    'n', "myops::formula::index_along($n)")             \
  /* Each of these three is a, and states a rule for the shapes in a call. */                      \
  X(nonempty,        "nonempty",        "n",   'n', "nonempty_along($n, $a)")                      \
  X(only_last,       "only_last",       "n",   'n', "only_last_axes($n, $a)")                      \
  X(with_ndim,       "with_ndim",       "n",   'n', "with_ndim($n, $a)")
// clang-format on

// For switches that compute: no lowered routine has these operations, or stop_gradient.
#define MYOPS_LOWERED_AWAY                            \
  Operation::custom_gradient : case Operation::route: \
  case Operation::incoming:                           \
  case Operation::own_result:                         \
  case Operation::type_index:                         \
  case Operation::cast:                               \
  case Operation::narrow:                             \
  case Operation::widen:                              \
  case Operation::nonempty:                           \
  case Operation::only_last:                          \
  case Operation::with_ndim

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

// Whether a step's `value` is part of it.
constexpr bool has_number(Operation operation) {
  return operation == Operation::argument || operation == Operation::constant ||
         row_of(operation).spelling.find("$n") != std::string_view::npos;
}

// A bit for each axis. The lowest is for the last.
using Axes = uint32_t;
inline constexpr int kMaxAxes = 8;

}  // namespace myops::formula
