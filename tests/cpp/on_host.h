// Stands in for runtime/cuda/launch.cuh. It runs a body's threads one after another, the last
// first.
#pragma once

#include <myops/runtime/cuda/threads.h>

#include <cstring>

namespace myops::testing {

template <class Body, int kPhase = 0>
void run_phases(const typename Body::Arguments& arguments, int64_t block,
                typename Body::Shared& shared) {
  for (int thread = kThreadsPerBlock - 1; thread >= 0; --thread) {
    Body::template run<kPhase>(arguments, block, thread, shared);
  }
  if constexpr (kPhase + 1 < Body::kPhases) run_phases<Body, kPhase + 1>(arguments, block, shared);
}

template <class Body>
void run_blocks(int64_t blocks, const void* packed) {
  const auto& arguments = *static_cast<const typename Body::Arguments*>(packed);
  for (int64_t block = blocks - 1; block >= 0; --block) {
    if constexpr (requires { Body::kPhases; }) {
      typename Body::Shared shared;
      std::memset(&shared, 0xff, sizeof shared);  // NaN, wherever no thread writes.
      run_phases<Body>(arguments, block, shared);
    } else {
      for (int thread = kThreadsPerBlock - 1; thread >= 0; --thread)
        Body::run(arguments, block, thread);
    }
  }
}

}  // namespace myops::testing

#define MYOPS_KERNEL(name, Body)                             \
  extern "C" void name(int64_t blocks, const void* packed) { \
    testing::run_blocks<Body>(blocks, packed);               \
  }
