#include <c10/util/StringUtil.h>
#include <myops/formula/primitives.h>
#include <myops/formula/text.h>
#include <myops/pointwise/nvrtc/source.h>

#include <bit>
#include <cmath>

namespace myops::pointwise::nvrtc {
namespace {

using formula::Operation;
using formula::Step;

// CUDA's own library has each of the other primitives under our name for it.
constexpr const char* kPrelude = R"(
namespace myops {
template <class T> T abs(T x) { return fabs(x); }
template <class T> T round(T x) { return rint(x); }
template <class T> T bell(T x) { return exp(T(-0.5) * (x * x)); }
template <class T> T sigmoid(T x) { return 1 / (1 + exp(-x)); }
template <class T> T sigmoid_complement(T x) { return sigmoid(-x); }
template <class T> T softplus(T x) { return (x < 0 ? T(0) : x) + log1p(exp(-fabs(x))); }
template <class T> T normal_cdf(T x) { return normcdf(x); }
template <class T> T ndtri(T x) { return normcdfinv(x); }
template <class T> T maximum(T a, T b) { return a != a || a > b ? a : b; }
template <class T> T minimum(T a, T b) { return a != a || a < b ? a : b; }
template <bool kAbsorbs, class T> T multiply(T a, T b) { return kAbsorbs && (a == 0 || b == 0) ? T(0) : a * b; }
template <bool kAbsorbs, class T> T divide(T a, T b) { return kAbsorbs && a == 0 ? T(0) : a / b; }
)";

std::string expression_of(const Step& step, ElementType storage) {
  const std::string a = c10::str('v', step.a);
  const std::string b = c10::str('v', step.b);
  const auto infix = [&](const char* symbol) { return c10::str(a, ' ', symbol, ' ', b); };
  switch (step.operation) {
    case Operation::argument:
      return c10::str("in[", position_of(step), ']');
    case Operation::constant:
      if (std::isfinite(step.value)) return c10::str("T(", std::hexfloat, step.value, ')');
      return c10::str("T(__longlong_as_double(", std::bit_cast<int64_t>(step.value), "LL))");
    case Operation::type_index:
      return c10::str("T(", static_cast<int>(storage), ')');
    case Operation::add:
      return infix("+");
    case Operation::subtract:
      return infix("-");
    case Operation::multiply:
      return c10::str("multiply<kAbsorbs>(", a, ", ", b, ')');
    case Operation::divide:
      return c10::str("divide<kAbsorbs>(", a, ", ", b, ')');
    case Operation::less:
      return infix("<");
    case Operation::less_equal:
      return infix("<=");
    case Operation::equal:
      return infix("==");
    case Operation::logical_and:
      return infix("&&");
    case Operation::logical_or:
      return infix("||");
    case Operation::logical_not:
      return '!' + a;
    case Operation::where:
      return c10::str('v', step.c, " ? ", a, " : ", b);
    default:
      return c10::str(name_of(step), '(', a, step.b < 0 ? "" : ", " + b, ')');
  }
}

// Defines myops::compute(in, out), which repairs its results as the evaluator does.
std::string definitions_of(const Request& request) {
  const formula::Graph graph = request.graph.values_only();
  const size_t results = graph.results().size();
  std::ostringstream text;
  text << kPrelude << "template <bool kAbsorbs, class T> void steps(const T* in, T* out) {\n";
  for (size_t i = 0; i < graph.steps().size(); ++i) {
    text << "  const auto v" << i << " = " << expression_of(graph.steps()[i], request.storage)
         << ";\n";
  }
  for (size_t r = 0; r < results; ++r)
    text << "  out[" << r << "] = v" << graph.results()[r] << ";\n";
  text << "}\ntemplate <class T> void compute(const T* in, T* out) {\n  steps<false>(in, out);\n";
  if (request.zero_absorbs) {
    text << "  if (";
    for (size_t r = 0; r < results; ++r) {
      text << (r == 0 ? "" : " && ") << "out[" << r << "] == out[" << r << ']';
    }
    text << ") return;\n";
    for (int i = 0; i < request.arguments.count; ++i) {
      const char* scale = i < request.arguments.arity ? "" : " * 0";
      text << "  if (in[" << i << ']' << scale << " != in[" << i << ']' << scale << ") return;\n";
    }
    text << "  T limits[" << results << "];\n  steps<true>(in, limits);\n";
    for (size_t r = 0; r < results; ++r) {
      text << "  if (out[" << r << "] != out[" << r << "]) out[" << r << "] = limits[" << r
           << "];\n";
    }
  }
  text << "}\n}\n";
  return text.str();
}

// Joins `write(position)` over the arguments that are given in that way.
std::string for_each(const Request& request, Given kind, auto write) {
  std::string text;
  for (size_t i = 0; i < request.given.size(); ++i) {
    if (request.given[i] == kind) text += write(i);
  }
  return text;
}

std::string for_each_result(const Request& request, auto write) {
  std::string text;
  for (size_t r = 0; r < request.graph.results().size(); ++r) text += write(r);
  return text;
}

std::string number_parameters(const Request& request) {
  return for_each(request, Given::number, [](size_t i) { return c10::str(", double a", i); });
}

// `read(position)` is the expression for a tensor's element.
std::string computation(const Request& request, auto read) {
  return c10::str("  T in[", request.arguments.count, "] = {};\n",
                  for_each(request, Given::tensor,
                           [&](size_t i) { return c10::str("  in[", i, "] = ", read(i), ";\n"); }),
                  for_each(request, Given::number,
                           [](size_t i) { return c10::str("  in[", i, "] = T(a", i, ");\n"); }),
                  "  T out[", request.graph.results().size(), "];\n  myops::compute(in, out);\n");
}

}  // namespace

std::string source_of(const Request& request) {
  const std::string tensors =
      for_each(request, Given::tensor, [](size_t i) { return c10::str(", T a", i); });
  return c10::str(
      definitions_of(request), "template <typename T> void ", kFunctionName, '(', tensors.substr(2),
      number_parameters(request),
      for_each_result(request, [](size_t r) { return c10::str(", T& r", r); }), ") {\n",
      computation(request, [](size_t i) { return c10::str('a', i); }),
      for_each_result(request, [](size_t r) { return c10::str("  r", r, " = out[", r, "];\n"); }),
      "}\n");
}

std::string source_with_addresses(const Request& request) {
  const auto read = [](size_t i) {
    return c10::str("((const T*)a", i, ")[period", i, " == count ? at : at % (unsigned)period", i,
                    ']');
  };
  return c10::str(
      definitions_of(request), "template <typename T> void ", kFunctionName,
      "(T high, T low, long long count",
      for_each(request, Given::tensor,
               [](size_t i) { return c10::str(", long long a", i, ", long long period", i); }),
      number_parameters(request),
      for_each_result(request, [](size_t r) { return c10::str(", long long r", r); }),
      ", T& unused) {\n  unused = 0;\n  const unsigned at = (unsigned)high * ", kIndexRadix,
      " + (unsigned)low;\n  if (at >= count) return;\n", computation(request, read),
      for_each_result(request,
                      [](size_t r) { return c10::str("  ((T*)r", r, ")[at] = out[", r, "];\n"); }),
      "}\n");
}

}  // namespace myops::pointwise::nvrtc
