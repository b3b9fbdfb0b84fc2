// Each primitive keeps its stated bound over its whole range, on every instruction set.
#include <gtest/gtest.h>
#include <myops/formula/vec.h>
#include <primitive_table.h>

#include <array>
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
  for (const double edge :
       {0.0, 0.1, 0.25, 0.5, 0.8, 1.0, 9.0, 40.0, 80.0, 65536.0, 1048576.0, 0x1p23, 0x1p44, 0x1p52,
        lowest, highest, highest + std::numbers::ln2, std::sqrt(2 * lowest)}) {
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
    x.push_back(static_cast<T>(1 - std::exp2(-uniform(Limits::digits))));
    x.push_back(static_cast<T>(std::floor(std::exp2(uniform(x.size() % 2 == 0 ? 20 : 46))) *
                               std::numbers::pi / 2));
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

// Calls `check(a, b, y)` for every pair of these values, with each sign.
template <class T>
void for_each_pair(void (*run)(const T*, const T*, T*), auto check) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  const std::vector<T> values{0, 1e-30, 0.1, 0.3, 0.5, 1,    1.001,     2,
                              3, 7.25,  10,  15,  40,  1e20, kInfinity, NAN};
  std::vector<T> a, b, y(kBatch);
  for (const T first : values) {
    for (const T second : values) {
      a.insert(a.end(), {first, first, -first, -first});
      b.insert(b.end(), {second, -second, second, -second});
    }
  }
  ASSERT_EQ(a.size(), kBatch);
  run(a.data(), b.data(), y.data());
  for (int i = 0; i < kBatch; ++i) check(a[i], b[i], y[i]);
}

template <class T>
void check_pow(void (*run)(const T*, const T*, T*)) {
  for_each_pair(run, [](T x, T n, T y) {
    const long double exact = std::pow(1.0L * x, n);
    EXPECT_LE(ulp_error(y, exact), exact == static_cast<T>(exact) ? 0 : 1) << x << " ^ " << n;
  });
}

template <class T>
void check_fmod(void (*run)(const T*, const T*, T*)) {
  for_each_pair(run, [](T a, T b, T y) {
    EXPECT_EQ(ulp_error(y, std::fmod(1.0L * a, b)), 0) << a << " mod " << b;
  });
}

class OnEachIsa : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    cap_cpu_capability(GetParam());
    if (std::string_view(cpu_capability()) != GetParam()) GTEST_SKIP() << "not on this processor";
  }

  static const Primitives& table() {
    static constexpr auto kTables = PerIsa<Primitives>::of<void>();
    return kTables.current();
  }
};

TEST_P(OnEachIsa, PrimitivesKeepTheirBounds) {
  for (const Primitive& primitive : table().all) {
    check(primitive, primitive.on_floats);
    check(primitive, primitive.on_doubles);
  }
}

TEST_P(OnEachIsa, PowAndFmodKeepTheirBoundsAndTheSpecialValuesOfC) {
  check_pow(table().pow.on_floats);
  check_pow(table().pow.on_doubles);
  check_fmod(table().fmod.on_floats);
  check_fmod(table().fmod.on_doubles);
}

INSTANTIATE_TEST_SUITE_P(Released, OnEachIsa, ::testing::Values("default", "avx2", "avx512"));
#ifdef MYOPS_WITH_TEST_ISAS
INSTANTIATE_TEST_SUITE_P(Portable, OnEachIsa, ::testing::Values("portable16", "gpu_arithmetic"));
#endif

}  // namespace
}  // namespace myops::testing
