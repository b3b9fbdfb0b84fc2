// The functions that C++ formulas are written with, against values worked out by hand.
#include <ATen/ops/scalar_tensor.h>
#include <gtest/gtest.h>
#include <myops/formula/formula.h>
#include <myops/pointwise/autograd/evaluate.h>

namespace myops::functions {
namespace {

// The value and the derivative of a function of Symbols.
std::pair<double, double> value_and_slope(double x, auto function) {
  const auto graph =
      formula::Graph::of([&] { return std::vector{function(formula::argument(0))}; });
  const auto made = pointwise::Formula::of({"f(x)", graph});
  const auto run = [&](const char* lineage) {
    const at::Tensor point = at::scalar_tensor(x, at::kDouble);
    return pointwise::evaluate({made,
                                &made->value.derive(lineage),
                                {{point}},
                                {pointwise::kAsValue},
                                at::kDouble})[0]
        .template item<double>();
  };
  return {run(""), run("p0")};
}

using Pair = std::pair<double, double>;

TEST(Functions, WholePowers) {
  EXPECT_EQ(value_and_slope(-2, [](auto x) { return formula::power<0>(x); }), Pair(1, 0));
  EXPECT_EQ(value_and_slope(-2, [](auto x) { return formula::power<1>(x); }), Pair(-2, 1));
  EXPECT_EQ(value_and_slope(-2, [](auto x) { return formula::power<6>(x); }), Pair(64, -192));
  EXPECT_EQ(value_and_slope(-2, [](auto x) { return formula::power<7>(x); }), Pair(-128, 448));
  EXPECT_EQ(value_and_slope(-2, [](auto x) { return formula::power<-3>(x); }),
            Pair(-0.125, -0.1875));
}

TEST(Functions, ClampsPassNoGradientAtALiteralLimitAndHalfAtAnother) {
  const auto literal = [](auto x) { return clamp(x, -1, 2.0); };
  const auto computed = [](auto x) { return clamp(x, formula::Symbol(-1), formula::Symbol(2)); };
  for (const auto& [x, value, slope, shared] : std::vector<std::array<double, 4>>{
           {-3, -1, 0, 0}, {-1, -1, 0, 0.5}, {0.5, 0.5, 1, 1}, {2, 2, 0, 0.5}, {3, 2, 0, 0}}) {
    EXPECT_EQ(value_and_slope(x, literal), Pair(value, slope));
    EXPECT_EQ(value_and_slope(x, computed), Pair(value, shared));
  }
  EXPECT_TRUE(std::isnan(value_and_slope(NAN, literal).first));
  EXPECT_TRUE(std::isnan(value_and_slope(NAN, computed).first));
}

}  // namespace
}  // namespace myops::functions
