// The entries of a formula's CUDA table, and their choice of a body.
#pragma once

#include <myops/pointwise/cuda/dense_body.h>

namespace myops::pointwise::cuda {

// `Runner<Body>::launch` runs a body's threads, on a GPU or on the host.
template <template <class> class Runner>
struct Entries {
  template <class Program>
  struct Entry {
    template <class Stored>
    static constexpr int kPack = 16 / sizeof(Stored);

    // The two 16-bit types share the general body.
    template <class Stored>
    static const char* launch(const Plan& plan, const Grid& grid, void* stream) {
      if constexpr (Program::kHasDenseBody && !std::is_same_v<Stored, double>) {
        if (DenseBody<Program, Stored>::serves(plan)) {
          return Runner<DenseBody<Program, Stored>>::launch(plan, grid, stream);
        }
      }
      return Runner<Body<Program, ComputeOf<Stored>, kPack<Stored>>>::launch(plan, grid, stream);
    }

    static const char* launch_16_bits(const Plan& plan, const Grid& grid, void* stream) {
      return plan.storage == ElementType::float16 ? launch<Float16>(plan, grid, stream)
                                                  : launch<BFloat16>(plan, grid, stream);
    }

    // A pack is 16 bytes. Higher orders in 16 bits are rare, and make do with the float kernel.
    static constexpr Launchers make() {
      const Launcher for_float{launch<float>, kPack<float>};
      Launchers made{for_float, {launch<double>, kPack<double>}, for_float};
      if constexpr (Program::kFirstOrder) made.for_16_bits = {launch_16_bits, kPack<Float16>};
      return made;
    }
  };
};

}  // namespace myops::pointwise::cuda
