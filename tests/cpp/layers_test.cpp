// The layers' C++ functions and modules. pytest holds the operators to their references.
#include <gtest/gtest.h>
#include <myops/myops.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/serialize.h>

#include <sstream>

namespace myops::layers_test {
namespace {

using at::Tensor;

bool close(const Tensor& a, const Tensor& b) {
  return a.sizes() == b.sizes() && at::allclose(a, b, 1e-4, 1e-5);
}

TEST(Layers, FunctionsFillInDefaults) {
  const Tensor x = torch::randn({2, 3, 8});
  const Tensor weight = torch::randn({5, 8});
  const Tensor bias = torch::randn({5});
  EXPECT_TRUE(close(activated_linear("myops::gaussian", {x, 0.5}, weight, bias),
                    at::linear((-(x - 0.5).square() / 2).exp(), weight, bias)));
  EXPECT_TRUE(close(activated_linear("myops::snake", {x, 2}, weight),
                    at::linear(x + (2 * x).sin().square() / 2, weight)));
  const auto halves = x.chunk(2, -1);
  EXPECT_TRUE(
      close(packed("myops::swiglu", {x}, -1, false, false), at::silu(halves[1]) * halves[0]));
  EXPECT_TRUE(close(packed("myops::add", {x, 3}), halves[0] + 3 * halves[1]));
  const Tensor level = torch::full({1, 2, 7}, 0.5);  // The filters pass a constant.
  EXPECT_TRUE(close(anti_aliased("myops::tanh", {level}), level.tanh()));
  EXPECT_THROW(anti_aliased("myops::snake", {x}), c10::Error);
  EXPECT_THROW(packed("myops::tanh", {x}), c10::Error);
}

TEST(Layers, RbfLinearIsALinearMapOfGaussians) {
  for (const bool learnable : {false, true}) {
    nn::RBFLinear layer(nn::RBFLinearOptions(3, 2).num_centers(5).learnable(learnable));
    const Tensor x = torch::randn({4, 3});
    const Tensor basis = (-(x.unsqueeze(-1) - torch::linspace(-2, 2, 5)).square() / 2).exp();
    EXPECT_TRUE(close(layer(x), at::linear(basis.flatten(1), layer->weight, layer->bias)));
    EXPECT_EQ(layer->parameters().size(), learnable ? 4 : 2);
  }
  EXPECT_THROW(nn::RBFLinear(nn::RBFLinearOptions(3, 2).num_centers(1)), c10::Error);
}

torch::nn::Sequential make_model() {
  return torch::nn::Sequential(
      nn::AntiAliased(nn::Snake(nn::SnakeOptions().learnable(true).channels(3))),
      nn::Packed(nn::Gabor(nn::GaborOptions(1, 0.5).learnable(true).channels(4)),
                 nn::PackedOptions().interleaved(true)),
      nn::ActivatedLinear(nn::Gaussian(nn::GaussianOptions().learnable({"sigma"})), 4, 6),
      nn::RBFLinear(nn::RBFLinearOptions(6, 2).learnable(true).bias(false)));
}

TEST(Layers, ModulesLearnCloneAndSave) {
  torch::nn::Sequential model = make_model();
  EXPECT_EQ(model->named_parameters().keys(),
            (std::vector<std::string>{"0.activation.alpha", "1.activation.omega",
                                      "1.activation.scale", "2.weight", "2.bias",
                                      "2.activation.sigma", "3.weight", "3.centers", "3.width"}));
  const Tensor x = torch::randn({2, 3, 8});
  const Tensor before = model->forward(x);
  const auto clone = std::dynamic_pointer_cast<torch::nn::SequentialImpl>(model->clone());
  before.square().sum().backward();
  for (const Tensor& parameter : model->parameters()) {
    EXPECT_GT(parameter.grad().abs().sum().item<float>(), 0);
    parameter.detach().add_(0.25);
  }
  EXPECT_TRUE(clone->forward(x).equal(before));
  EXPECT_FALSE(model->forward(x).equal(before));

  std::stringstream archive;
  torch::save(model, archive);
  torch::nn::Sequential loaded = make_model();
  torch::load(loaded, archive);
  EXPECT_TRUE(loaded->forward(x).equal(model->forward(x)));
}

TEST(Layers, ActivatedLinearOfTwoInputs) {
  nn::ActivatedLinear layer(nn::SwiGLU(), nn::ActivatedLinearOptions(4, 3).bias(false));
  const Tensor gate = torch::randn({2, 4});
  const Tensor up = torch::randn({2, 4});
  EXPECT_TRUE(close(layer(gate, up), at::linear(at::silu(gate) * up, layer->weight)));
}

}  // namespace
}  // namespace myops::layers_test
