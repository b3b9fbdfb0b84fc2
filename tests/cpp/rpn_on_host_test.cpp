// The CUDA body of rpn_inv_normalize, against PyTorch's own operators.
#include <ATen/ATen.h>
#include <gtest/gtest.h>
#include <myops/detection/rpn_inv_normalize/cuda_body.h>
#include <myops/runtime/tensors.h>
#include <on_host.h>

namespace myops::detection::rpn {
namespace {

TEST(CudaOnHost, RpnInvNormalize) {
  const at::Tensor mean = at::tensor({1.0, 2.0, 3.0, 4.0}).repeat(3).view({12, 1, 1});
  const at::Tensor deviation = at::tensor({0.5, 0.25, 2.0, -1.0}).repeat(3).view({12, 1, 1});
  for (const auto type : {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16}) {
    for (const bool accumulates : {false, true}) {
      const at::Tensor deltas = at::randn({2, 12, 7, 18}).to(type).slice(3, 0, 18, 2);
      const at::Tensor out =
          at::ones(deltas.sizes(), type).contiguous(at::MemoryFormat::ChannelsLast);
      launch_with<testing::OnHost>({array_of(deltas, deltas.data_ptr()),
                                    array_of(out, out.data_ptr()),
                                    element_type_of(type),
                                    accumulates,
                                    {1, 2, 3, 4},
                                    {0.5, 0.25, 2, -1}},
                                   nullptr);
      const at::Tensor expected = deltas * deviation + mean + (accumulates ? 1 : 0);
      const double tolerance = out.element_size() == 2 ? 4e-3 : 1e-6;
      EXPECT_TRUE(at::allclose(out.to(at::kDouble), expected, tolerance, 1e-6));
    }
  }
}

}  // namespace
}  // namespace myops::detection::rpn
