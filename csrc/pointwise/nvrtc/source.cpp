#include <c10/util/StringUtil.h>
#include <myops/formula/repair.h>
#include <myops/formula/source.h>
#include <myops/pointwise/nvrtc/source.h>

namespace myops::pointwise::nvrtc {
namespace {

// CUDA's own library has each of the other primitives under our name for it.
constexpr const char* kPrelude = R"(
#define MYOPS_INLINE
namespace myops {
namespace math {
inline double from_bits(long long bits) { return __longlong_as_double(bits); }
}
#define kInfinity from_bits(0x7ff0000000000000)
#define kNaN from_bits(0x7ff8000000000000)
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
template <class T> T where(bool c, T a, T b) { return c ? a : b; }
template <class T> T times_reciprocal_corrected(T a, T b) { return a / b; }
template <class T> T to_16_bits(T x, int bits, int least, T largest) {
  if (!isfinite(x) || x == 0) return x;
  const int place = (ilogb(x) < least ? least : ilogb(x)) - bits;
  const T rounded = ldexp(rint(ldexp(x, -place)), place);
  return fabs(rounded) > largest ? x * T(math::kInfinity) : rounded;
}
template <class T> T to_float32(T x) { return float(x); }
template <class T> T to_float16(T x) { return to_16_bits(x, 10, -14, T(65504)); }
template <class T> T to_bfloat16(T x) { return to_16_bits(x, 7, -126, T(0x1.fep127)); }
)";

// Defines myops::compute(in, out), which follows formula/repair.h.
std::string definitions_of(const Request& request) {
  const size_t results = request.graph.results().size();
  std::string text = kPrelude + to_function(request.graph, "steps", true);
  std::string repair;
  if (repairable(request.graph, false) != formula::Repairable::none) {
    text += to_function(careful_graph(request.graph, request.arguments), "careful_steps", true);
    repair = c10::str(
        "  T sum = 0, again[", results, "];\n  for (int r = 0; r < ", results,
        "; ++r) sum += out[r];\n  if (isfinite(sum)) return;\n  careful_steps(in, again);\n",
        "  for (int r = 0; r < ", results,
        "; ++r) out[r] = isfinite(out[r]) ? out[r] : again[r];\n");
  }
  return text + "template <class T> void compute(const T* in, T* out) {\n  steps(in, out);\n" +
         repair + "}\n}\n";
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
