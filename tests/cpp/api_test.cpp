// The C++ callers: the dispatcher, the functions, the functional forms and the modules.
#include <gtest/gtest.h>
#include <myops/formula/signature.h>
#include <myops/myops.h>
#include <myops_table.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/serialize.h>

#include <sstream>

namespace myops {
namespace {

using at::Tensor;

Tensor eager_gaussian(const Tensor& x, const Tensor& mean, double sigma) {
  return (-(x.to(at::kDouble) - mean).square() / (2 * sigma * sigma)).exp();
}

::testing::AssertionResult near(const Tensor& actual, const Tensor& expected) {
  if (actual.sizes() == expected.sizes() &&
      at::allclose(actual.to(at::kDouble), expected.to(at::kDouble), 1e-5, 1e-6)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << actual << "\nagainst\n" << expected;
}

template <class Call>
std::string refusal(Call call) {
  try {
    call();
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  }
  return "no error";
}

TEST(Gaussian, ThroughTheDispatcher) {
  const auto op = c10::Dispatcher::singleton()
                      .findSchemaOrThrow("myops::gaussian", "")
                      .typed<Tensor(const Tensor&, const at::Scalar&, const at::Scalar&)>();
  const Tensor x = torch::randn({70});
  EXPECT_TRUE(near(op.call(x, 0.5, 2.0), eager_gaussian(x, torch::full({}, 0.5), 2)));
}

TEST(Gaussian, AsAFunctionOfNumbersAndTensors) {
  const Tensor x = torch::randn({4, 3}, torch::requires_grad());
  const Tensor mean = torch::randn({3}, torch::requires_grad());
  EXPECT_TRUE(near(gaussian(x), eager_gaussian(x, 0 * mean, 1)));
  EXPECT_TRUE(near(gaussian(x, mean, torch::full({1}, 2.0)), eager_gaussian(x, mean, 2)));
  const auto actual = torch::autograd::grad({gaussian(x, mean, 0.5).sum()}, {x, mean});
  const auto expected = torch::autograd::grad({eager_gaussian(x, mean, 0.5).sum()}, {x, mean});
  EXPECT_TRUE(near(actual[0], expected[0]));
  EXPECT_TRUE(near(actual[1], expected[1]));
}

TEST(Gaussian, InPlaceAndOut) {
  const Tensor x = torch::randn({5});
  const Tensor expected = eager_gaussian(x, torch::ones({}), 2);
  const Tensor out = torch::empty({0});
  EXPECT_TRUE(gaussian_out(out, x, 1, 2).is_same(out));
  EXPECT_TRUE(near(out, expected));
  const Tensor copy = x.clone();
  nn::functional::gaussian(copy, nn::GaussianOptions().mean(1).sigma(2).inplace(true));
  EXPECT_TRUE(near(copy, expected));
  gaussian_(x, 1, 2);
  EXPECT_TRUE(near(x, expected));
}

TEST(Gaussian, ModuleLearnsWhatItIsToldTo) {
  nn::Gaussian module(nn::GaussianOptions().sigma(0.5).learnable({"mean"}).channels(3).dim(1));
  EXPECT_EQ(module->named_parameters().keys(), std::vector<std::string>{"mean"});
  EXPECT_EQ(c10::str(module),
            "myops::nn::Gaussian(mean=0, sigma=0.5, learnable={mean}, channels=3, dim=1)");
  module->mean.data().copy_(torch::arange(3));
  const Tensor x = torch::randn({2, 3, 4});
  EXPECT_TRUE(near(module(x), eager_gaussian(x, torch::arange(3).view({3, 1}), 0.5)));
  module->reset();
  EXPECT_TRUE(near(module->mean, torch::zeros({3})));
  EXPECT_TRUE(nn::Gaussian()->parameters().empty());
}

TEST(Gaussian, ErrorsNameTheirCause) {
  const Tensor x = torch::ones({2});
  EXPECT_EQ(refusal([&] { gaussian(x, 0, -1); }), "myops::gaussian: sigma must be > 0, but got -1");
  EXPECT_EQ(refusal([] { nn::Gaussian(nn::GaussianOptions().sigma(0).learnable(true)); }),
            "myops::gaussian: sigma must be > 0, but got 0");
  EXPECT_EQ(refusal([&] { gaussian(Tensor()); }),
            "myops::gaussian: x must be a tensor, but it is undefined");
  EXPECT_EQ(
      refusal([&] { nn::Gaussian(nn::GaussianOptions().channels(3))(x); }),
      "myops::nn::Gaussian: expected channels=3 along dim=-1, but the input has the shape [2]");
  EXPECT_EQ(refusal([] { nn::Gaussian(nn::GaussianOptions().learnable("width")); }),
            "myops::nn::Gaussian: learnable names 'width', which is not one of its parameters");
  EXPECT_NE(refusal([&] {
              nn::functional::gaussian(x, nn::GaussianOptions().learnable(true));
            }).find("a functional form cannot learn"),
            std::string::npos);
}

TEST(DyT, TensorsGiveTheInitialValuesAndShapes) {
  const Tensor weight = torch::arange(1.0, 4.0), bias = torch::randn({1, 3, 1});
  auto options = nn::DyTOptions().alpha(torch::full({1}, 0.5)).weight(weight).bias(bias).dim(1);
  nn::DyT module(options.learnable({"alpha", "weight"}));
  EXPECT_EQ(module->named_parameters().keys(), (std::vector<std::string>{"alpha", "weight"}));
  EXPECT_TRUE(module->buffers().empty());
  const Tensor x = torch::randn({2, 3, 4});
  const Tensor expected = weight.view({3, 1}) * (0.5 * x).tanh() + bias;
  weight.zero_();
  module->weight.data().fill_(7);
  module->reset_parameters();
  EXPECT_TRUE(near(module(x), expected));
  EXPECT_TRUE(near(std::dynamic_pointer_cast<nn::DyTImpl>(module->clone())->forward(x), expected));
  EXPECT_NE(refusal([&] { module(torch::ones({2, 4})); }).find("channels=3 along dim=1"),
            std::string::npos);
}

TEST(Snake, BetaFollowsAlphaUnlessItIsGiven) {
  const Tensor x = torch::randn({2, 3, 4});
  nn::Snake tied(nn::SnakeOptions(2).learnable(true).channels(3));
  EXPECT_EQ(tied->named_parameters().keys(), std::vector<std::string>{"alpha"});
  EXPECT_TRUE(near(tied(x), x + (2 * x).sin().square() / 2));
  EXPECT_TRUE(near(nn::Snake(nn::SnakeOptions(2).beta(4))(x), x + (2 * x).sin().square() / 4));
  EXPECT_TRUE(near(snake(x, torch::full({}, 2.0)), tied(x)));
}

template <class Ours, class Theirs>
void check_namesakes(Ours ours, Theirs theirs) {
  EXPECT_EQ(c10::str(*ours->clone()).substr(5), c10::str(*theirs->clone()).substr(5));
  const Tensor x = torch::randn({40});
  const Tensor copy = x.clone();
  ours->reset();
  EXPECT_TRUE(near(ours(x), theirs(copy)));
  EXPECT_TRUE(near(x, copy));
}

static_assert(!std::is_convertible_v<nn::ELUOptions, nn::CELUOptions>);

TEST(Namesakes, StandInForTorchModules) {
  check_namesakes(nn::Tanh(), torch::nn::Tanh());
  check_namesakes(nn::ELU(), torch::nn::ELU());
  check_namesakes(nn::CELU(), torch::nn::CELU());
  const auto elu = torch::nn::ELUOptions().alpha(0.5).inplace(true);
  check_namesakes(nn::ELU(elu), torch::nn::ELU(elu));
  check_namesakes(nn::CELU(nn::CELUOptions().alpha(2).inplace(true)),
                  torch::nn::CELU(torch::nn::CELUOptions().alpha(2).inplace(true)));
}

TEST(Detection, RoiAlignOfARampIsItsValueAtEachBinsCentre) {
  const Tensor ramp = torch::arange(8.0).expand({1, 1, 8, 8});
  const Tensor boxes = torch::tensor({{0.0, 2.0, 2.0, 10.0, 6.0}});
  const Tensor expected = torch::tensor({1.5, 3.5}).view({1, 1, 1, 2});
  EXPECT_TRUE(near(roi_align(ramp, boxes, {1, 2}, 0.5, 2, true), expected));
  nn::RoIAlign module(nn::RoIAlignOptions({1, 2}).spatial_scale(0.5).aligned(true));
  EXPECT_TRUE(near(module->clone()->as<nn::RoIAlign>()->forward(ramp, boxes), expected));
}

TEST(Detection, RpnInvNormalizeServesEachRequest) {
  const std::vector<double> mean{1, 2, 3, 4};
  const std::vector<double> deviation{0.1, 0.2, 0.3, 0.4};
  const Tensor deltas = torch::full({1, 4, 1, 1}, 10.0);
  const Tensor expected = torch::tensor({2.0, 4.0, 6.0, 8.0}).view_as(deltas);
  EXPECT_TRUE(
      near(nn::RpnInvNormalize(nn::RpnInvNormalizeOptions(mean, deviation))(deltas), expected));
  const Tensor out = torch::empty_like(deltas);
  for (const char* req : {"write", "add", "null"})
    rpn_inv_normalize(deltas, mean, deviation, out, req);
  EXPECT_TRUE(near(out, 2 * expected));
  rpn_inv_normalize(deltas, mean, deviation, {}, "inplace");
  EXPECT_TRUE(near(deltas, expected));
  EXPECT_EQ(refusal([&] { rpn_inv_normalize(deltas, mean, deviation, {}, "add"); }),
            "myops::rpn_inv_normalize: req='add' needs out");
}

// Trains a module for one step, then checks that a clone and a saved copy have what it learned.
template <class Module, class Options, int kInputs>
void check_module() {
  const auto make = [] { return Module(Options().learnable(true).channels(3).dim(-1)); };
  const Tensor x = torch::randn({8, 3}) / 4;
  const auto run = [&](auto& module) {
    if constexpr (kInputs == 1) {
      return module->forward(x);
    } else {
      return module->forward(x, x);
    }
  };
  Module module = make();
  const Tensor before = run(module);
  for (const Tensor& parameter : module->parameters()) {
    EXPECT_EQ(parameter.sizes(), at::IntArrayRef{3});
    parameter.data().sub_(torch::autograd::grad({run(module).sum()}, {parameter})[0], 0.01);
  }
  const Tensor after = run(module);
  EXPECT_EQ(after.equal(before), module->parameters().empty());

  auto clone = std::dynamic_pointer_cast<typename Module::Impl>(module->clone());
  std::stringstream file;
  torch::save(module, file);
  Module loaded = make();
  torch::load(loaded, file);
  module->reset();
  EXPECT_TRUE(run(module).equal(before));
  EXPECT_TRUE(run(clone).equal(after));
  EXPECT_TRUE(run(loaded).equal(after));
  if constexpr (kInputs == 1) {
    EXPECT_TRUE(torch::nn::Sequential(loaded)->forward(x).equal(after));
  }
}

#define MYOPS_TEST_MODULE(name, Class)                                        \
  TEST(Modules, Class) {                                                      \
    check_module<nn::Class, nn::Class##Options,                               \
                 formula::Signature(activations::Class::signature).inputs>(); \
  }
MYOPS_FOR_EACH_OPERATOR(MYOPS_TEST_MODULE)

}  // namespace
}  // namespace myops
