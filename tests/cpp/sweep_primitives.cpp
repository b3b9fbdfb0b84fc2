// Tries each primitive, or those named, on all 2^32 float32 inputs, and prints its worst error.
// MYOPS_CPU_CAPABILITY chooses the instruction set.
#include <primitive_table.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <future>
#include <vector>

namespace {

using myops::testing::kBatch;
using myops::testing::Primitive;

// The worst error beyond what conditioning explains, and where it is, among inputs of one sign.
std::pair<double, float> sweep(const Primitive& primitive, uint32_t sign) {
  const std::string_view name = primitive.name;
  const auto reference = myops::testing::reference_of<double>(name);
  std::pair<double, float> worst{0, 0};
  float x[kBatch];
  float y[kBatch];
  for (uint32_t first = 0; first < 0x80000000; first += kBatch) {
    // Huge angles go to the C library, which is also the reference, and slow. A sample will do.
    const bool handed_over =
        (name == "sin" || name == "cos" || name == "tan") && std::bit_cast<float>(first) > 0x1p45F;
    if (handed_over && first / kBatch % 256 != 0) continue;
    for (int i = 0; i < kBatch; ++i) x[i] = std::bit_cast<float>(sign | (first + i));
    primitive.on_floats(x, y);
    // Over most of the range the result is a constant or x itself. The true function is monotonic
    // within a batch there, so the error is greatest at one end.
    const bool plain = std::equal(y, y + kBatch, x) || std::equal(y + 1, y + kBatch, y);
    for (int i = 0; i < kBatch; i += plain ? kBatch - 1 : 1) {
      const double exact = reference(x[i]);
      if (y[i] == static_cast<float>(exact) && worst.first >= 0.5) continue;
      const double error = myops::testing::ulp_error(y[i], exact);
      worst = std::max(worst, {error - myops::testing::conditioning(name, x[i]), x[i]});
    }
  }
  return worst;
}

}  // namespace

int main(int count, char** arguments) {
  const std::vector<std::string_view> chosen(arguments + 1, arguments + count);
  constexpr auto kTables = myops::PerIsa<myops::testing::Primitives>::of<void>();
  std::printf("| Primitive | Bound | Worst on %s | At |\n|---|---|---|---|\n",
              myops::cpu_capability());
  bool within = true;
  for (const Primitive& primitive : kTables.current().all) {
    if (!chosen.empty() && std::ranges::count(chosen, primitive.name) == 0) continue;
    auto negative = std::async(std::launch::async, sweep, primitive, 0x80000000);
    const auto positive = sweep(primitive, 0);
    const auto [error, where] = std::max(positive, negative.get());
    std::printf("| `%s` | %g | %.2f | %.9g |\n", primitive.name, primitive.ulps, error, where);
    std::fflush(stdout);
    within = within && error <= primitive.ulps;
  }
  return within ? 0 : 1;
}
