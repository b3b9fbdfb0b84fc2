// Each primitive keeps its stated bound over its whole range, on every instruction set.
#include <gtest/gtest.h>
#include <myops/formula/math/logarithm.h>
#include <primitive_table.h>

#include <bit>
#include <numbers>
#include <random>
#include <vector>

namespace myops::testing {
namespace {

template <class T>
std::vector<T> samples() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> x{Limits::infinity(), Limits::quiet_NaN(), Limits::max(), Limits::denorm_min()};
  // The places where a primitive changes its method, overflows or underflows.
  const double lowest = -std::log(Limits::min());
  const double highest = std::log(Limits::max());
  for (const double edge : {0.0, 0.5, 1.0, 40.0, 80.0, 65536.0, 1048576.0, 0x1p23, 0x1p52, lowest,
                            highest, highest + std::numbers::ln2, std::sqrt(2 * lowest)}) {
    T near = static_cast<T>(edge);
    for (int i = 0; i < 3; ++i) near = std::nextafter(near, T{0});
    for (int i = 0; i < 7; ++i, near = std::nextafter(near, Limits::max())) x.push_back(near);
  }
  std::mt19937_64 random(0);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  const auto uniform = [&](double end) { return std::uniform_real_distribution(0.0, end)(random); };
  while (x.size() < 32 * kBatch) {
    x.push_back(std::bit_cast<T>(static_cast<math::UnsignedOf<T>>(random())));
    x.push_back(static_cast<T>(uniform(x.size() % 3 == 0 ? 1.1 * highest : 6)));
    x.push_back(static_cast<T>(std::exp2(uniform(45) - 24)));
    x.push_back(static_cast<T>(std::floor(std::exp2(uniform(20))) * std::numbers::pi / 2));
  }
  x.resize(32 * kBatch);
  for (int i = 0; i < 32 * kBatch; ++i) x.push_back(-x[i]);
  return x;
}

template <class T>
void check(const Primitive& primitive, void (*run)(const T*, T*)) {
  static const std::vector<T> x = samples<T>();
  std::vector<T> y(x.size());
  for (size_t i = 0; i < x.size(); i += kBatch) run(&x[i], &y[i]);
  const auto reference = reference_of<long double>(primitive.name);
  ASSERT_NE(reference, nullptr) << primitive.name;
  for (size_t i = 0; i < x.size(); ++i) {
    ASSERT_LE(ulp_error(y[i], reference(x[i])),
              primitive.ulps + 1e-3 + conditioning(primitive.name, x[i]))
        << primitive.name << '(' << x[i] << ") = " << y[i] << " in " << sizeof(T) << " bytes";
  }
}

class OnEachIsa : public ::testing::TestWithParam<const char*> {};

TEST_P(OnEachIsa, PrimitivesKeepTheirBounds) {
  cap_cpu_capability(GetParam());
  if (std::string_view(cpu_capability()) != GetParam()) GTEST_SKIP() << "not on this processor";
  constexpr auto kTables = PerIsa<Primitives>::of<void>();
  for (const Primitive& primitive : kTables.current().all) {
    check(primitive, primitive.on_floats);
    check(primitive, primitive.on_doubles);
  }
}

INSTANTIATE_TEST_SUITE_P(Released, OnEachIsa, ::testing::Values("default", "avx2", "avx512"));
#ifdef MYOPS_WITH_PORTABLE16
INSTANTIATE_TEST_SUITE_P(Portable, OnEachIsa, ::testing::Values("portable16"));
#endif

template <class T>
void check_pow() {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  const std::vector<T> values{0, 0.3, 0.5, 1, 1.001, 2, 3, 7.25, 40, 1e20, kInfinity, NAN};
  for (const T size : values) {
    for (const T exponent : values) {
      for (const int signs : {0, 1, 2, 3}) {
        const T x = (signs & 1) != 0 ? -size : size;
        const T n = (signs & 2) != 0 ? -exponent : exponent;
        const double spread = std::fmin(std::abs(n * std::log(size)), 800);
        EXPECT_LE(ulp_error(math::pow<math::Vec<T, 1>>(x, n).lanes, std::pow(1.0L * x, n)),
                  2 * (2 + 2 * spread))
            << x << " ^ " << n;
      }
    }
  }
}

TEST(Pow, KeepsItsBoundAndTheSpecialValuesOfC) {
  check_pow<float>();
  check_pow<double>();
}

}  // namespace
}  // namespace myops::testing
