// Kernels that are compiled at run time. In place of ATen's jiterator, this has NVRTC compile the
// source for a GPU, and then compiles it for the host and runs it on CPU tensors.
#include <ATen/ATen.h>
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <myops/api/invoke.h>
#include <myops/formula/primitives.h>
#include <myops/pointwise/nvrtc/jiterator.h>
#include <myops/pointwise/schemas/operator.h>
#include <myops_table.h>

#include <filesystem>
#include <fstream>
#include <numeric>

namespace myops::pointwise {
namespace {

using at::Tensor;
using Key = c10::DispatchKey;

// What CUDA's library has beyond C's.
constexpr const char* kHostLibrary = R"(
#include <math.h>
#include <string.h>
inline double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }
template <class T> T normcdf(T x) { return erfc(-x / sqrt(2.0)) / 2; }
template <class T> T erfcx(T x) { return exp(1.0L * x * x) * erfc(1.0L * x); }
template <class T> T normcdfinv(T p) {
  double low = -40, high = 40;
  for (int i = 0; i < 80; ++i) (normcdf((low + high) / 2) < p ? low : high) = (low + high) / 2;
  return p >= 0 && p <= 1 ? low : NAN;
}
template <class T> T erfinv(T x) { return normcdfinv((1.0 + x) / 2) / sqrt(2.0); }
)";

// The one that comes with torch, if it is a CUDA build.
void* nvrtc_library() {
  static void* const library = dlopen(MYOPS_NVRTC, RTLD_LAZY);
  return library;
}

// With the jiterator's options.
void compile_for_gpu(const std::string& source) {
  const auto call = [](const char* name, auto... arguments) {
    return reinterpret_cast<int (*)(decltype(arguments)...)>(dlsym(nvrtc_library(), name))(
        arguments...);
  };
  const char* options[] = {"--std=c++17", "--gpu-architecture=sm_90", "-default-device"};
  void* program = nullptr;
  ASSERT_EQ(call("nvrtcCreateProgram", &program, source.c_str(), nullptr, 0, nullptr, nullptr), 0);
  const int status = call("nvrtcCompileProgram", program, 3, &options[0]);
  size_t length = 0;
  call("nvrtcGetProgramLogSize", program, &length);
  std::string log(length, ' ');
  call("nvrtcGetProgramLog", program, log.data());
  call("nvrtcDestroyProgram", &program);
  EXPECT_EQ(status, 0) << source << log;
}

using Compiled = void(const double* inputs, const void* const* numbers, double* results);

Compiled* compile_for_host(const std::string& source) {
  static int count = 0;
  const auto stem =
      std::filesystem::temp_directory_path() / c10::str("myops_jit_", getpid(), '_', count++);
  const std::string file = stem.string() + ".cpp";
  const std::string library = stem.string() + ".so";
  std::ofstream(file) << kHostLibrary << source;
  setenv("MYOPS_SOURCE", file.c_str(), 1);
  setenv("MYOPS_LIBRARY", library.c_str(), 1);
  // NOLINTNEXTLINE(bugprone-command-processor,cert-env33-c): it runs the compiler.
  TORCH_CHECK(std::system("\"" MYOPS_CXX
                          R"(" -std=c++17 -shared -fPIC "$MYOPS_SOURCE" -o "$MYOPS_LIBRARY")") ==
              0);
  void* loaded = dlopen(library.c_str(), RTLD_NOW);
  std::filesystem::remove(file);
  std::filesystem::remove(library);
  return reinterpret_cast<Compiled*>(dlsym(loaded, "element"));
}

int launches = 0;

// As ATen's, it broadcasts the inputs, promotes them to one type, and computes 16 bits in float.
c10::SmallVector<Tensor> on_host(const std::string& source, const std::string& name, int count,
                                 const c10::SmallVector<Tensor>& given,
                                 const c10::SmallVector<at::Scalar>& numbers, bool by_reference) {
  TORCH_CHECK(by_reference && count <= 8 && given.size() <= 8);
  ++launches;
  at::ScalarType type = given[0].scalar_type();
  for (const Tensor& tensor : given) type = at::promote_types(type, tensor.scalar_type());
  std::string body = c10::str(
      "(const double* in, const void* const* numbers, double* out) {\nusing T = ",
      type == at::kDouble ? "double" : "float", ";\nT results[", count, "];\n", name, "<T>(");
  for (size_t i = 0; i < given.size(); ++i) body += c10::str("T(in[", i, "]), ");
  std::vector<const void*> addresses;
  for (const at::Scalar& number : numbers) {
    body += c10::str("*(const ", number.isFloatingPoint() ? "double" : "long long", "*)numbers[",
                     addresses.size(), "], ");
    addresses.push_back(number.data_ptr());
  }
  for (int r = 0; r < count; ++r) body += c10::str("results[", r, r + 1 < count ? "], " : "]);\n");
  body += c10::str("for (int r = 0; r < ", count, "; ++r) out[r] = results[r];\n}\n");

  static std::map<std::string, Compiled*> compiled;
  Compiled*& element = compiled[source + body];
  if (element == nullptr) {
    if (nvrtc_library() != nullptr)
      compile_for_gpu(c10::str(source, "__global__ void element", body));
    element = compile_for_host(c10::str(source, "extern \"C\" void element", body));
  }

  std::vector<Tensor> wide;
  for (const Tensor& tensor : at::broadcast_tensors(given)) wide.push_back(tensor.to(at::kDouble));
  const Tensor inputs = at::stack(wide, -1).contiguous();
  const Tensor outputs = at::empty({wide[0].numel(), count}, at::kDouble);
  for (int64_t i = 0; i < wide[0].numel(); ++i) {
    element(inputs.data_ptr<double>() + i * given.size(), addresses.data(),
            outputs.data_ptr<double>() + i * count);
  }
  c10::SmallVector<Tensor> results;
  for (const Tensor& column : outputs.unbind(1)) {
    results.push_back(
        column.reshape(wide[0].sizes()).to(type, false, true, at::MemoryFormat::Contiguous));
  }
  return results;
}

class Warnings : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override { messages.push_back(warning.msg()); }
  std::vector<std::string> messages;
};

class Jit : public ::testing::Test {
 protected:
  void SetUp() override {
    at::manual_seed(0);
    nvrtc::set_jiterator_of_cpu(on_host);
  }
  void TearDown() override {
    nvrtc::set_jiterator_of_cpu(nullptr);
    EXPECT_EQ(warnings_.messages, std::vector<std::string>{});
  }

  // An undefined tensor stands for the number 0.75.
  static std::vector<Tensor> evaluate(Key key, const std::string& formula,
                                      const std::string& lineage,
                                      const std::vector<Tensor>& arguments,
                                      const std::vector<int64_t>& like) {
    std::vector<Tensor> tensors;
    std::vector<int64_t> positions;
    for (int64_t i = 0; i < std::ssize(arguments); ++i) {
      if (!arguments[i].defined()) continue;
      tensors.push_back(key == Key::CUDA ? arguments[i] : arguments[i].to(at::kDouble));
      positions.push_back(i);
    }
    torch::jit::Stack stack{tensors,
                            positions,
                            std::vector(arguments.size(), 0.75),
                            formula,
                            lineage,
                            like,
                            tensors[0].scalar_type()};
    c10::Dispatcher::singleton()
        .findSchemaOrThrow("myops::_evaluate", "")
        .callBoxedForDispatchKey(key, stack);
    return stack.back().toTensorVector();
  }

  // The reference is PyTorch's own operators in float64.
  static void check(const std::string& formula, const std::string& lineage,
                    const std::vector<Tensor>& arguments, const std::vector<int64_t>& like,
                    bool is_launched = true) {
    const int before = launches;
    const auto actual = evaluate(Key::CUDA, formula, lineage, arguments, like);
    const auto expected =
        evaluate(Key::CompositeExplicitAutograd, formula, lineage, arguments, like);
    EXPECT_EQ(launches > before, is_launched);
    for (size_t r = 0; r < like.size(); ++r) {
      const Tensor& typed = arguments[std::max<int64_t>(like[r], 0)];
      const double tolerance = typed.element_size() == 8   ? 1e-10
                               : typed.element_size() == 4 ? 1e-4
                                                           : 1e-2;
      ASSERT_EQ(actual[r].sizes(), expected[r].sizes());
      EXPECT_EQ(actual[r].scalar_type(), typed.scalar_type());
      EXPECT_TRUE(at::allclose(actual[r].to(at::kDouble), expected[r], tolerance, tolerance, true))
          << formula << ' ' << lineage << ", result " << r;
    }
  }

  // The backward of the backward, in every argument. Past eight tensors it goes by addresses.
  static void check_second_order(const std::string& name, at::ScalarType type) {
    const Formula& formula = *find_operator("myops::" + name).formula();
    std::vector<Tensor> arguments;
    for (int i = 0; i < formula.signature.size + 2; ++i) {
      const bool is_parameter = i >= formula.signature.inputs && i < formula.signature.size;
      arguments.push_back(is_parameter ? (at::rand({5}) + 0.5).to(compute_type_of(type))
                                       : at::randn({3, 5}).div(2).to(type));
    }
    std::vector<int64_t> all(formula.signature.size + 1);
    std::iota(all.begin(), all.end(), 0);
    check(formula.key, c10::str("b0:0/b", c10::Join(",", all), ":0"), arguments, all);
  }

  static at::ScalarType compute_type_of(at::ScalarType type) {
    return at::promote_types(type, at::kFloat);
  }

  Warnings warnings_;
  c10::WarningUtils::WarningHandlerGuard guard_{&warnings_};
};

#define MYOPS_TEST_SECOND_ORDER(name, Class) \
  TEST_F(Jit, SecondOrderOf##Class) { check_second_order(#name, at::kFloat); }
MYOPS_FOR_EACH_OPERATOR(MYOPS_TEST_SECOND_ORDER)

TEST_F(Jit, OtherTypes) {
  for (const auto type : {at::kDouble, at::kBFloat16}) check_second_order("gaussian", type);
}

TEST_F(Jit, EveryKindOfStep) {
  std::string text = "myops formula 1\nall(x, y; p)\nargument 0\nargument 1\nargument 2\n";
  std::string results = "results";
  int count = 3;
  const auto add = [&](const std::string& step, bool is_result = true) {
    text += step + '\n';
    if (is_result) results += c10::str(' ', count);
    return count++;
  };
#define MYOPS_ADD(name, ...) add(#name " 0");
  MYOPS_FOR_EACH_PRIMITIVE(MYOPS_ADD)
#undef MYOPS_ADD
  for (const char* name :
       {"add", "subtract", "multiply", "divide", "pow", "fmod", "maximum", "minimum"}) {
    add(c10::str(name, " 0 1"));
  }
  const int less = add("less 0 2", false);
  const int both = add(c10::str("and ", less, ' ', add("less_equal 1 0", false)), false);
  const int other = add(c10::str("not ", add("equal 0 0", false)), false);
  const int either = add(c10::str("or ", both, ' ', other), false);
  const int infinity = add("constant -inf", false);
  add(c10::str("where ", infinity, ' ', add("constant 0.1", false), ' ', either));
  const std::vector<int64_t> like(std::ranges::count(results, ' '), -1);
  for (const auto type : {at::kFloat, at::kDouble}) {
    const Tensor x = at::cat({at::linspace(-2.05, 2.05, 1100), at::tensor({NAN})}).to(type);
    check(text + results + '\n', "", {x, at::tensor({0.7, -3.0}).to(type).view({2, 1}), {}}, like);
  }
}

TEST_F(Jit, LimitsAtInfinityAndOverflowedGradients) {
  const Tensor x = at::tensor({-INFINITY, INFINITY, NAN, 1e30F, 0.5F, INFINITY});
  const Tensor factor = at::tensor({1.0F, 1.0F, 1.0F, 1.0F, 0.0F, INFINITY});
  const Tensor result = evaluate(Key::CUDA, find_operator("myops::gaussian").formula()->key,
                                 "b0:0/b0:0", {x, {}, {}, factor, factor}, {0})[0];
  EXPECT_TRUE(at::allclose(result, at::tensor({0.0F, 0.0F, NAN, 0.0F, 0.0F, NAN}), 0, 0, true));
}

TEST_F(Jit, RowsOfALaplacian) {
  const Tensor rows = at::randn({12, 30, 50});
  c10::List<std::optional<Tensor>> arguments({rows, at::randn({50}), std::nullopt});
  const torch::jit::Stack given{"myops::gaussian", arguments, std::vector{0.0, 0.0, 0.8},
                                at::rand({10})};
  const auto call = [&](const char* name, Key key, torch::jit::Stack stack) {
    stack.insert(stack.end(), given.begin(), given.end());
    c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxedForDispatchKey(key, stack);
    return stack.back().isTensor() ? std::vector{stack.back().toTensor()}
                                   : stack.back().toTensorVector();
  };
  for (const bool is_backward : {false, true}) {
    const char* name = is_backward ? "myops::_laplacian_rows_backward" : "myops::_laplacian_rows";
    const auto first = is_backward
                           ? torch::jit::Stack{at::randn_like(rows), std::vector<int64_t>{0, 1, 3}}
                           : torch::jit::Stack{};
    call(name, Key::CUDA, first);  // With its check.
    const int before = launches;
    const auto actual = call(name, Key::CUDA, first);
    EXPECT_EQ(launches, before + 1);
    const auto expected = call(name, Key::CPU, first);
    for (size_t r = 0; r < actual.size(); ++r)
      EXPECT_TRUE(at::allclose(actual[r], expected[r], 1e-4, 1e-3));
  }
}

TEST_F(Jit, AKernelThatFailsItsCheckGivesWayWithOneWarning) {
  const auto wrong = [](const std::string&, const std::string&, int,
                        const c10::SmallVector<Tensor>& inputs, const c10::SmallVector<at::Scalar>&,
                        bool) { return c10::SmallVector<Tensor>{inputs[0] + 1}; };
  const auto broken = [](const std::string&, const std::string&, int,
                         const c10::SmallVector<Tensor>&, const c10::SmallVector<at::Scalar>&,
                         bool) -> c10::SmallVector<Tensor> {
    throw std::runtime_error("no compiler");
  };
  for (const auto& [jiterator, primitive, reason] :
       std::vector<std::tuple<nvrtc::Jiterator*, std::string, std::string>>{
           {wrong, "sin", "differ"}, {broken, "cos", "no compiler"}}) {
    nvrtc::set_jiterator_of_cpu(jiterator);
    for (int call = 0; call < 2; ++call) {
      check("myops formula 1\nf(x)\nargument 0\n" + primitive + " 0\nresults 1\n", "",
            {at::randn({9})}, {-1}, false);
    }
    ASSERT_EQ(warnings_.messages.size(), 1);
    EXPECT_NE(warnings_.messages[0].find(reason), std::string::npos) << warnings_.messages[0];
    warnings_.messages.clear();
  }
}

TEST_F(Jit, TorchHasTheJiteratorAndNvrtc) {
  if (dlopen(MYOPS_TORCH_ROOT "/lib/libtorch_cuda.so", RTLD_LAZY) == nullptr) {
    GTEST_SKIP() << "this torch has no CUDA, so the sources were compiled only for the host";
  }
  EXPECT_NE(nvrtc::jiterator_for(at::kCUDA), nullptr);
  EXPECT_NE(nvrtc_library(), nullptr);
}

}  // namespace
}  // namespace myops::pointwise
