// Stored data keeps opening in C++. Never rewrite a file in tests/stored.
#include <gtest/gtest.h>
#include <myops/myops.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/serialize.h>

#include <fstream>

namespace myops::stored {
namespace {

TEST(Stored, ArchiveFromTorchSave) {
  const auto learning = [](auto options) { return options.learnable(true).channels(3).dim(-1); };
  torch::nn::Sequential model(nn::Snake(learning(nn::SnakeOptions{})), nn::Tanh(),
                              nn::Gaussian(learning(nn::GaussianOptions{})),
                              nn::DyT(learning(nn::DyTOptions{})));
  torch::load(model, MYOPS_STORED "/archive.pt");

  // The k-th parameter was saved as (1, 2, 3) / 4 + k / 8.
  const auto saved = [](int k) { return torch::arange(1.0, 4.0) / 4 + k / 8.0; };
  const at::Tensor x = torch::linspace(-2, 2, 12).view({4, 3});
  const at::Tensor z =
      ((x + (saved(0) * x).sin().square() / saved(0)).tanh() - saved(1)) / saved(2);
  const at::Tensor expected = saved(4) * (saved(3) * (-z * z / 2).exp()).tanh() + saved(5);
  EXPECT_TRUE(at::allclose(model->forward(x), expected, 1e-5, 1e-6));
}

// From torch 2.16 on, only C++ can load one.
TEST(Stored, TorchScriptFile) {
  std::ifstream file(MYOPS_STORED "/expected.pt", std::ios::binary);
  const auto record =
      torch::jit::pickle_load(std::vector<char>(std::istreambuf_iterator<char>(file), {}))
          .toGenericDict();
  const auto result = torch::jit::load(MYOPS_STORED "/torchscript.pt").forward({record.at("x")});
  const at::Tensor expected = record.at("y").toTensor();
  EXPECT_TRUE(at::allclose(result.toTensor().to(expected.dtype()), expected, 1e-5, 1e-5));
}

}  // namespace
}  // namespace myops::stored
