// Kernels that are compiled at run time. NVRTC compiles them for a GPU, and then they are compiled
// for the host and run on CPU tensors.
#include <ATen/ATen.h>
#include <c10/util/env.h>
#include <gtest/gtest.h>
#include <host_launcher.h>
#include <myops/formula/primitives.h>
#include <myops/pointwise/schemas/operator.h>
#include <myops_table.h>

#include <numeric>
#include <thread>

namespace myops::pointwise {
namespace {

using at::Tensor;
using myops::cuda::compile;
using myops::cuda::Kernel;
using myops::cuda::Source;
using Key = c10::DispatchKey;

bool has_nvrtc() {
  void* const library = dlopen(MYOPS_TORCH_ROOT "/lib/libtorch_cuda.so", RTLD_LAZY);
  return (library != nullptr && dlsym(library, "nvrtcVersion") != nullptr) ||
         dlopen(MYOPS_TORCH_ROOT "/lib/libcaffe2_nvrtc.so", RTLD_LAZY) != nullptr;
}

int launches = 0;
std::vector<int> architectures;

void on_host(const Source& source, int64_t blocks, const void* arguments) {
  ++launches;
  for (const int architecture : has_nvrtc() ? architectures : std::vector<int>{}) {
    EXPECT_TRUE(compile(source, architecture).starts_with("\177ELF"));
  }
  testing::launch_on_host(source, blocks, arguments);
}

class Warnings : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override { messages.push_back(warning.msg()); }
  std::vector<std::string> messages;
};

class AtRunTime : public ::testing::Test {
 protected:
  void SetUp() override {
    at::manual_seed(0);
    Kernel::on_host = on_host;
    architectures = {90};
  }
  void TearDown() override { EXPECT_EQ(warnings_.messages, std::vector<std::string>{}); }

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

  // The backward of the backward, in every argument.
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
  TEST_F(AtRunTime, SecondOrderOf##Class) {  \
    architectures = {};                      \
    check_second_order(#name, at::kFloat);   \
  }
MYOPS_FOR_EACH_OPERATOR(MYOPS_TEST_SECOND_ORDER)

// The host cannot run the kernel that holds a row, so this goes stage by stage.
TEST_F(AtRunTime, StagesOfANorm) {
  const std::string key = find_operator("myops::layer_norm").formula()->key;
  const Tensor x = at::randn({3, 70});
  check(key, "b0,1:0", {x, at::randn({70}), {}, {}, x.cos()}, {0, 1});
}

TEST_F(AtRunTime, OtherTypesAndCards) {
  architectures = {75, 90};
  for (const auto type : {at::kDouble, at::kHalf, at::kBFloat16})
    check_second_order("gaussian", type);
}

TEST_F(AtRunTime, EveryKindOfStep) {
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

TEST_F(AtRunTime, LimitsAtInfinityAndOverflowedGradients) {
  const Tensor x = at::tensor({-INFINITY, INFINITY, NAN, 1e30F, 0.5F, INFINITY});
  const Tensor factor = at::tensor({1.0F, 1.0F, 1.0F, 1.0F, 0.0F, INFINITY});
  const Tensor result = evaluate(Key::CUDA, find_operator("myops::gaussian").formula()->key,
                                 "b0:0/b0:0", {x, {}, {}, factor, factor}, {0})[0];
  EXPECT_TRUE(at::allclose(result, at::tensor({0.0F, 0.0F, NAN, 0.0F, 0.0F, NAN}), 0, 0, true));
}

TEST_F(AtRunTime, RowsOfALaplacian) {
  const Tensor rows = at::randn({20, 30, 50});
  c10::List<std::optional<Tensor>> arguments({rows, at::randn({50}), std::nullopt});
  const torch::jit::Stack given{"myops::gaussian", arguments, std::vector{0.0, 0.0, 0.8},
                                at::rand({18})};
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
    const int before = launches;
    const auto actual = call(name, Key::CUDA, first);
    EXPECT_EQ(launches, before + (is_backward ? 3 : 1));  // The 19 sums take two.
    const auto expected = call(name, Key::CPU, first);
    for (size_t r = 0; r < actual.size(); ++r)
      EXPECT_TRUE(at::allclose(actual[r], expected[r], 1e-4, 1e-3));
  }
}

TEST_F(AtRunTime, TheLayersAndTheDetectionOperators) {
  const auto compare = [](const char* name, const torch::jit::Stack& given) {
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
    torch::jit::Stack actual = given, expected = given;
    const int before = launches;
    op.callBoxedForDispatchKey(Key::CUDA, actual);
    op.callBoxedForDispatchKey(Key::CPU, expected);
    EXPECT_EQ(launches, before + 1);
    EXPECT_TRUE(at::allclose(actual[0].toTensor(), expected[0].toTensor(), 1e-4, 1e-4)) << name;
  };
  const Tensor map = at::randn({2, 4, 6, 6});
  const Tensor boxes = at::tensor({1.0F, 0.5F, 1.0F, 4.0F, 5.0F}).view({1, 5});
  const std::vector four{0.1, 0.2, 0.3, 0.4};
  compare("myops::roi_align", {map, boxes, 1.0, 6, 6, 2, false});
  compare("myops::_roi_align_backward", {map.slice(0, 1), boxes, 1.0, 2, 6, 6, 2, false, false});
  compare("myops::rpn_inv_normalize", {map, four, four});
  compare("myops::anti_aliased",
          {"myops::silu", c10::List<std::optional<Tensor>>({map[0]}), std::vector{0.0}, {}, {}});
}

TEST_F(AtRunTime, WithNoKernelThereIsOneWarning) {
  Kernel::on_host = nullptr;
  for (int call = 0; call < 2; ++call) {
    check("myops formula 1\nf(x)\nargument 0\nsin 0\nresults 1\n", "", {at::randn({9})}, {-1},
          false);
  }
  ASSERT_EQ(warnings_.messages.size(), 1);
  EXPECT_NE(warnings_.messages[0].find("own operators"), std::string::npos);
  warnings_.messages.clear();
}

class Nvrtc : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!has_nvrtc()) GTEST_SKIP() << "this torch has no NVRTC that loads here";
    setenv("MYOPS_CACHE_DIR", cache_.c_str(), 1);
  }
  void TearDown() override {
    setenv("MYOPS_CACHE_DIR", usual_.c_str(), 1);
    std::filesystem::remove_all(cache_);
  }

  [[nodiscard]] std::vector<std::filesystem::path> files() const {
    const std::filesystem::directory_iterator entries(cache_ / c10::str("user-", getuid()));
    return {begin(entries), end(entries)};
  }

  const Source sum_{"sum", "pointwise/cuda/sum_body.h", "pointwise::cuda::SumBody<float>"};
  const std::string usual_ = c10::utils::get_env("MYOPS_CACHE_DIR").value_or("");
  const std::filesystem::path cache_ =
      std::filesystem::temp_directory_path() / c10::str("myops_cache_", getpid());
};

TEST_F(Nvrtc, ACardThatItDoesNotKnowGetsPtx) {
  EXPECT_NE(compile(sum_, 990).find(".entry " + sum_.name), std::string::npos);
}

TEST_F(Nvrtc, AFailureHasTheCompilersWords) {
  try {
    compile({"wrong", "pointwise/cuda/sum_body.h", "NoSuchBody"}, 90);
    FAIL();
  } catch (const myops::cuda::Unavailable& error) {
    EXPECT_NE(std::string(error.what()).find("NoSuchBody"), std::string::npos);
  }
  EXPECT_TRUE(files().empty());
}

TEST_F(Nvrtc, TheCacheSurvivesRacesAndDamage) {
  std::array<std::string, 4> codes;
  {
    std::vector<std::jthread> threads;
    threads.reserve(codes.size());
    for (std::string& code : codes) threads.emplace_back([&] { code = compile(sum_, 90); });
  }
  EXPECT_EQ(std::ranges::count(codes, codes[0]), 4);
  ASSERT_EQ(files().size(), 1);
  const auto written = last_write_time(files()[0]);
  const auto size = file_size(files()[0]);
  EXPECT_EQ(compile(sum_, 90), codes[0]);
  EXPECT_EQ(last_write_time(files()[0]), written);
  for (const auto left : {size / 2, uintmax_t{0}}) {
    resize_file(files()[0], left);
    EXPECT_EQ(compile(sum_, 90), codes[0]);
    EXPECT_EQ(file_size(files()[0]), size);
  }
}

TEST_F(Nvrtc, ACacheThatOthersCanWriteIsNotUsed) {
  const auto folder = cache_ / c10::str("user-", getuid());
  create_directories(folder);
  permissions(folder, std::filesystem::perms::all);
  EXPECT_TRUE(compile(sum_, 90).starts_with("\177ELF"));
  EXPECT_TRUE(files().empty());
}

}  // namespace
}  // namespace myops::pointwise
