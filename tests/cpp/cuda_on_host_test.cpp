// Runs the pointwise CUDA path on CPU tensors: the real engine, grid and kernel bodies, with a loop
// over threads in place of the launch. The reference is PyTorch's own operators in float64.
#include <ATen/ATen.h>
#include <gtest/gtest.h>
#include <host_launcher.h>
#include <myops/layers/anti_aliased/filters.h>
#include <myops/pointwise/schemas/operator.h>
#include <myops_table.h>
#include <torch/csrc/autograd/autograd.h>

#include <numeric>

namespace myops::pointwise {
namespace {

using at::Tensor;
using Key = c10::DispatchKey;
using Shape = std::vector<int64_t>;

const Formula& on_host(const std::string& name) {
  myops::cuda::Kernel::on_host = testing::launch_on_host;
  return *find_operator("myops::" + name).formula();
}

c10::IValue call(const std::string& name, const char* overload, Key key, torch::jit::Stack stack) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload);
  op.callBoxedForDispatchKey(key, stack);
  return stack.back();
}

class Scenario {
 public:
  Scenario(const Formula& formula, const Tensor& x, const Shape& others) : formula_(formula) {
    for (int i = 0; i < formula.signature.size; ++i) {
      const auto type =
          i % 2 == 1 && x.scalar_type() != at::kDouble && i >= formula.signature.inputs
              ? at::kFloat
              : x.scalar_type();
      tensors_.push_back(i == 0 ? x : (at::rand(others) / 2 + 0.5).to(type));
      wide_.push_back(tensors_.back().to(at::kDouble).detach().requires_grad_());
      positions_.push_back(i);
    }
    expected_ = value(Key::CompositeExplicitAutograd, wide_);
    factor_ = at::randn(expected_.sizes()).to(x.scalar_type());
  }

  void check_value() const { expect_near(value(Key::CUDA, tensors_), expected_); }

  void check_gradients(int count) const {
    const Shape wanted(positions_.begin(), positions_.begin() + count);
    const auto actual =
        evaluate(Key::CUDA, formula_, c10::str('b', c10::Join(",", wanted), ":0"), wanted);
    const auto expected =
        torch::autograd::grad({expected_}, wide_, {factor_.to(at::kDouble)}, true);
    for (int i = 0; i < count; ++i) expect_near(actual[i], expected[i]);
  }

  void check_routine(const Formula& formula, const std::string& lineage) const {
    expect_near(evaluate(Key::CUDA, formula, lineage, {-1})[0],
                evaluate(Key::CompositeExplicitAutograd, formula, lineage, {-1})[0]);
  }

  // A layer's kernels against autograd through its composition, whose arguments are `given`.
  void check_layer(const std::string& name, const std::vector<Tensor>& given,
                   const torch::jit::Stack& options) const {
    const auto stack_of = [&](const std::vector<Tensor>& tensors) {
      c10::List<std::optional<Tensor>> arguments;
      for (const Tensor& tensor : tensors) arguments.push_back(tensor);
      torch::jit::Stack stack{formula_.op, arguments, std::vector<double>(tensors.size())};
      stack.insert(stack.end(), options.begin(), options.end());
      return stack;
    };
    std::vector<Tensor> wide;
    wide.reserve(given.size());
    for (const Tensor& tensor : given)
      wide.push_back(tensor.to(at::kDouble).detach().requires_grad_());
    const Tensor expected =
        call("myops::" + name, "", Key::CompositeExplicitAutograd, stack_of(wide)).toTensor();
    expect_near(call("myops::" + name, "", Key::CUDA, stack_of(given)).toTensor(), expected);

    torch::jit::Stack stack = stack_of(given);
    stack.insert(stack.begin(),
                 {factor_, Shape(positions_.begin(), positions_.begin() + std::ssize(given))});
    const auto actual =
        call("myops::_" + name + "_backward", "", Key::CUDA, stack).toTensorVector();
    const auto gradients = torch::autograd::grad({expected}, wide, {factor_.to(at::kDouble)});
    for (size_t i = 0; i < given.size(); ++i) expect_near(actual[i], gradients[i]);
  }

  void check_packed(bool interleaved, bool gate_first) const {
    std::vector<Tensor> given(tensors_.begin() + 1, tensors_.end());
    given[0] = at::cat({tensors_[0], tensors_[0].flip(0)}, -1);
    check_layer("packed", given, {-1, interleaved, gate_first});
  }

  void check_anti_aliased(const c10::IValue& filter) const {
    std::vector<Tensor> given = tensors_;
    for (int i = 1; i < formula_.signature.inputs; ++i)
      given[i] = given[i].expand_as(given[0]).contiguous();
    check_layer("anti_aliased", given,
                {filter, filter.isNone() ? filter : filter.toTensor().flip(0)});
  }

 private:
  [[nodiscard]] Tensor value(Key key, const std::vector<Tensor>& tensors) const {
    const char* overload = formula_.signature.size > formula_.signature.inputs ? "Tensor" : "";
    return call(formula_.op, overload, key, {tensors.begin(), tensors.end()}).toTensor();
  }

  // Every factor that the lineage adds is `factor_`.
  [[nodiscard]] std::vector<Tensor> evaluate(Key key, const Formula& formula,
                                             const std::string& lineage, const Shape& like) const {
    std::vector<Tensor> tensors = tensors_;
    tensors.resize(formula.value.derive(lineage).arguments.count, factor_);
    Shape positions(tensors.size());
    std::iota(positions.begin(), positions.end(), 0);
    const auto type = key == Key::CUDA ? factor_.scalar_type() : at::kDouble;
    return call("myops::_evaluate", "", key,
                {tensors, positions, std::vector<double>(tensors.size()), formula.key, lineage,
                 like, type})
        .toTensorVector();
  }

  void expect_near(const Tensor& actual, const Tensor& expected) const {
    const double tolerance = factor_.element_size() == 2   ? 1e-2
                             : factor_.element_size() == 4 ? 1e-4
                                                           : 1e-11;
    ASSERT_EQ(actual.sizes(), expected.sizes());
    const double scale = 1 + expected.abs().mean().item<double>();
    EXPECT_TRUE(at::allclose(actual.to(at::kDouble), expected, tolerance, tolerance * scale))
        << formula_.op << " on " << tensors_[0].sizes() << ' ' << factor_.scalar_type();
  }

  const Formula& formula_;
  std::vector<Tensor> tensors_, wide_;
  Shape positions_;
  Tensor expected_, factor_;
};

void check_operator(const Formula& formula) {
  at::manual_seed(0);
  for (const auto type : {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16}) {
    const auto random = [&](const Shape& shape) { return at::randn(shape).to(type); };
    const std::vector<std::pair<Tensor, Shape>> layouts{
        {random({}), {}},
        {random({64}), {1}},
        {random({2, 8}), {2, 8}},
        {random({38}).narrow(0, 1, 37), {37}},  // Misaligned, with a tail.
        {random({5, 16}), {16}},
        {random({3, 2, 32}).narrow(2, 8, 16), {2, 1}},
        {random({2, 296}), {2, 1}},  // Its sums go by warps, and the last has idle threads.
        {random({6, 1}), {11}},
        {random({2, 3, 9}), {3, 1}},
        {random({3, 4, 10}).slice(2, 0, 10, 2).permute({2, 0, 1}), {5, 1, 4}},
    };
    for (const auto& [x, others] : layouts) {
      const Scenario scenario(formula, x, others);
      scenario.check_value();
      scenario.check_gradients(formula.signature.inputs);
      scenario.check_gradients(formula.signature.size);
    }
    const Scenario scenario(formula, random({3, 8}), {});
    scenario.check_routine(formula, c10::str('f', formula.signature.size - 1));
    if (formula.slope) scenario.check_routine(*formula.slope, "s");
    if (formula.signature.inputs == 2) {
      scenario.check_packed(/*interleaved=*/false, /*gate_first=*/false);
      for (const bool gate_first : {false, true})
        scenario.check_packed(/*interleaved=*/true, gate_first);
    }
  }
}

#define MYOPS_TEST_ON_HOST(name, Class) \
  TEST(CudaOnHost, Class) { check_operator(on_host(#name)); }
MYOPS_FOR_EACH_OPERATOR(MYOPS_TEST_ON_HOST)

TEST(CudaOnHost, ThreadsThatSumSeveralPacks) {
  const Formula& add = on_host("add");
  for (const auto& [shape, others] :
       std::vector<std::pair<Shape, Shape>>{{{540'001}, {1}}, {{70'000, 3}, {3}}}) {
    Scenario(add, at::randn(shape, at::kDouble), others).check_gradients(3);
  }
}

TEST(CudaOnHost, DenseThreadsThatWalk) {
  const Formula& elu = on_host("elu");
  for (const Shape& others : {Shape{3, 1}, Shape{140}}) {
    const Shape shape = others.size() == 2 ? Shape{1, 3, 180'004} : Shape{3'901, 140};
    Scenario(elu, at::randn(shape), others).check_gradients(2);
  }
}

TEST(CudaOnHost, AntiAliasedWithSeveralInputsOrParameters) {
  for (const char* name : {"swiglu", "xielu"}) {
    for (const auto type : {at::kFloat, at::kHalf, at::kBFloat16}) {
      Scenario(on_host(name), at::randn({2, 2, 5}).to(type), {2, 1}).check_anti_aliased({});
    }
  }
}

TEST(CudaOnHost, AntiAliasedRowsOfEveryLength) {
  const Formula& snake = on_host("snake");
  const int64_t tile = layers::anti_aliased::outputs_per_block(sizeof(double));
  for (const int64_t length :
       Shape{1, 2, 3, 4, 6, tile - 1, tile, tile + 1, tile + 2, tile + 3, tile + 6, 2 * tile}) {
    const Scenario scenario(snake, at::randn({2, 1, length}, at::kDouble), {2, 1, 1});
    scenario.check_anti_aliased(at::randn({12}, at::kDouble) / 4);
  }
  Scenario(snake, at::randn({1, 2100, 2}).transpose(1, 2), {}).check_anti_aliased({});
}

TEST(CudaOnHost, LimitsAtInfinity) {
  on_host("swiglu");
  const Tensor gate = at::tensor({-INFINITY, 0.0F, INFINITY, NAN, -INFINITY});
  const Tensor result = call("myops::swiglu", "", Key::CUDA, {gate, at::ones({5})}).toTensor();
  EXPECT_TRUE(at::allclose(result, at::tensor({0.0F, 0.0F, INFINITY, NAN, 0.0F}), 0, 0, true));
}

}  // namespace
}  // namespace myops::pointwise
