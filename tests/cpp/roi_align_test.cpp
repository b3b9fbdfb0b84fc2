// Feeds arbitrary bits as boxes to the CPU kernels and to the CUDA bodies, under sanitizers. The
// two are written apart and must agree; pytest holds the CPU's to torchvision.
#include <ATen/ATen.h>
#include <gtest/gtest.h>
#include <myops/detection/roi_align/cpu.h>
#include <myops/detection/roi_align/cuda_bodies.h>
#include <myops/runtime/tensors.h>

#include <bit>
#include <random>

namespace myops::detection {
namespace {

using at::Tensor;

Array array_of(const Tensor& tensor) { return detection::array_of(tensor, tensor.data_ptr()); }

template <cuda::Pass kPass>
bool run_on_host(const Pooling& pooling) {
  const auto run = [&]<class Body>(Body /*body*/) {
    bool valid = true;
    for (int64_t thread = 0; thread < threads_of(kPass, pooling); ++thread) {
      valid = Body::is_valid_after_running(pooling, thread) && valid;
    }
    return valid;
  };
  const auto run_as = [&]<class Stored>(Stored /*type*/) {
    return pooling.boxes_are_double ? run(cuda::Body<kPass, Stored, double, int64_t>{})
                                    : run(cuda::Body<kPass, Stored, float, int32_t>{});
  };
  if (pooling.type == ElementType::float64) return run_as(double{});
  return visit_data<float>(nullptr, pooling.type,
                           [&]<class Stored>(Stored*) { return run_as(Stored{}); });
}

class HostileBoxes : public ::testing::TestWithParam<int> {
 protected:
  int64_t below(int64_t end) { return static_cast<int64_t>(random_() % end); }

  double corner() {
    switch (below(8)) {
      case 0:
        return std::bit_cast<double>(random_());
      case 1:
        return std::bit_cast<float>(static_cast<uint32_t>(random_()));
      case 2:
        return std::array{
            1e30F, -1e30F, 3e38F, -3e38F, 1e7F, -4e4F, 300.0F, INFINITY, NAN}[below(9)];
      default:
        return static_cast<double>(below(400) - 100) / 16;
    }
  }

  void SetUp() override {
    at::manual_seed(GetParam());
    type_ = std::array{at::kFloat, at::kDouble, at::kHalf, at::kBFloat16}[GetParam() % 4];
    format_ = below(2) == 0 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
    const int64_t channels = std::array{1, 3, 9, 43}[below(4)];
    map_ = at::randn({2, channels, 1 + below(9), 1 + below(9)}).to(type_).contiguous(format_);
    boxes_ = at::empty({8, 5}, at::kDouble);
    for (int i = 0; i < 40; ++i) boxes_.data_ptr<double>()[i] = i % 5 == 0 ? below(2) : corner();
    if (type_ != at::kDouble && below(2) == 0) boxes_ = boxes_.to(at::kFloat);
    gradient_ = at::randn({8, channels, 1 + below(3), 1 + below(3)}).to(type_).contiguous(format_);
    ratio_ = std::array{0, 0, 1, 3}[below(4)];
    aligned_ = below(2) == 0;
  }

  [[nodiscard]] Pooling pooling(const Tensor& map, const Tensor& pooled) const {
    return {array_of(map),
            array_of(pooled),
            element_type_of(type_),
            boxes_.data_ptr(),
            boxes_.scalar_type() == at::kDouble,
            0.5,
            ratio_,
            aligned_};
  }

  void expect_near(const Tensor& a, const Tensor& b) const {
    const double tolerance = at::elementSize(type_) == 2 ? 1e-2 : 1e-5;
    EXPECT_TRUE(at::allclose(a.to(at::kDouble), b.to(at::kDouble), tolerance, tolerance, true));
  }

  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
  at::ScalarType type_{};
  at::MemoryFormat format_{};
  Tensor map_, boxes_, gradient_;
  int ratio_ = 0;
  bool aligned_ = false;
};

TEST_P(HostileBoxes, Forward) {
  const Tensor on_cpu = at::full_like(gradient_, INFINITY);
  const Tensor on_cuda = at::full_like(gradient_, INFINITY);
  cpu::pool(pooling(map_, on_cpu));
  EXPECT_TRUE(run_on_host<cuda::Pass::pool>(pooling(map_, on_cuda)));
  expect_near(on_cuda, on_cpu);
  EXPECT_TRUE(on_cpu.isfinite().flatten(1).all(1).equal(boxes_.isfinite().all(1)));
}

TEST_P(HostileBoxes, Backward) {
  const Tensor on_cpu = at::full_like(map_, INFINITY);
  const Tensor scattered = at::zeros_like(map_, compute_type(type_));
  const Tensor gathered = at::full_like(scattered, INFINITY);
  cpu::spread(pooling(on_cpu, gradient_));
  EXPECT_TRUE(run_on_host<cuda::Pass::scatter>(pooling(scattered, gradient_)));
  EXPECT_TRUE(run_on_host<cuda::Pass::gather>(pooling(gathered, gradient_)));
  EXPECT_TRUE(on_cpu.isfinite().all().item<bool>());
  expect_near(scattered, on_cpu);
  expect_near(gathered, on_cpu);
}

TEST_P(HostileBoxes, WrongBatchIndex) {
  const double index = std::array<double, 7>{2, -1, 0.5, 1e30, -1e30, NAN, INFINITY}[below(7)];
  boxes_[below(8)][0] = index;
  const Tensor sums = at::zeros_like(map_, compute_type(type_));
  EXPECT_THROW(cpu::pool(pooling(map_, gradient_)), c10::Error);
  EXPECT_THROW(cpu::spread(pooling(map_, gradient_)), c10::Error);
  EXPECT_FALSE(run_on_host<cuda::Pass::scatter>(pooling(sums, gradient_)));
  EXPECT_FALSE(run_on_host<cuda::Pass::gather>(pooling(sums, gradient_)));
  EXPECT_FALSE(run_on_host<cuda::Pass::pool>(pooling(map_, gradient_)));
}

INSTANTIATE_TEST_SUITE_P(Seeds, HostileBoxes, ::testing::Range(0, 120));

TEST(FinestGrid, WeightsStillAddUpToOne) {
  const std::array<float, 5> box{0, 1.3F, 1.3F, 6.7F, 6.7F};
  const Tensor map = at::ones({1, 1, 8, 8});
  const Tensor pooled = at::zeros({1, 1, 1, 1});
  const Pooling pooling{
      array_of(map), array_of(pooled), ElementType::float32, box.data(), false, 1, 4096, false};
  run_on_host<cuda::Pass::pool>(pooling);
  EXPECT_NEAR(pooled.item<float>(), 1, 1e-5);
  pooled.fill_(1);
  for (const auto run : {run_on_host<cuda::Pass::scatter>, run_on_host<cuda::Pass::gather>}) {
    map.zero_();
    run(pooling);
    EXPECT_NEAR(map.sum().item<float>(), 1, 1e-5);
  }
}

}  // namespace
}  // namespace myops::detection
