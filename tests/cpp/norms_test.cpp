// The two norms, as C++ functions and modules.
#include <gtest/gtest.h>
#include <myops/myops.h>
#include <torch/nn/modules/normalization.h>
#include <torch/serialize.h>

#include <sstream>

namespace myops {
namespace {

TEST(Norms, FunctionsAgreeWithAten) {
  const at::Tensor x = torch::randn({3, 7}), weight = torch::randn({7}), bias = torch::randn({7});
  EXPECT_TRUE(at::allclose(rms_norm(x, weight), at::rms_norm(x, {7}, weight, 1e-6), 1e-5, 1e-6));
  EXPECT_TRUE(at::allclose(myops::layer_norm(x, weight, bias), at::layer_norm(x, {7}, weight, bias),
                           1e-5, 1e-6));
}

TEST(Norms, LayerNormLoadsItsNamesakesArchive) {
  const auto options = torch::nn::LayerNormOptions({4, 5}).eps(1e-2);
  torch::nn::LayerNorm theirs(options);
  for (const at::Tensor& parameter : theirs->parameters()) parameter.data().normal_();
  std::stringstream file;
  torch::save(theirs, file);
  nn::LayerNorm ours(options);
  torch::load(ours, file);
  const at::Tensor x = torch::randn({3, 4, 5});
  EXPECT_TRUE(at::allclose(ours(x), theirs(x), 1e-5, 1e-6));
  EXPECT_TRUE(ours->clone()->as<nn::LayerNorm>()->forward(x).equal(ours(x)));
  EXPECT_THROW(ours(x.transpose(1, 2)), c10::Error);
  EXPECT_EQ(nn::LayerNorm(nn::LayerNormOptions({5}).bias(false))->named_parameters().keys(),
            std::vector<std::string>{"weight"});
}

TEST(Norms, RMSNormTakesTheTypesEpsilon) {
  nn::RMSNorm module(nn::RMSNormOptions({2, 3}));
  EXPECT_EQ(c10::str(module), "myops::nn::RMSNorm([2, 3], elementwise_affine=true)");
  const at::Tensor x = torch::randn({4, 2, 3}) / 1000;
  EXPECT_TRUE(at::allclose(module(x), at::rms_norm(x, {2, 3}, module->weight), 1e-5, 1e-6));
  module(x).sum().backward();
  EXPECT_TRUE(at::allclose(module->weight.grad(), module(x).sum(0), 1e-5, 1e-6));
  EXPECT_TRUE(nn::RMSNorm(nn::RMSNormOptions({3}).elementwise_affine(false))->parameters().empty());
}

}  // namespace
}  // namespace myops
