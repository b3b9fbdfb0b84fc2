// Runs a CUDA body's threads one after another, the last first.
#pragma once

#include <myops/runtime/threads.h>

#include <cstring>
#include <memory>

namespace myops::testing {

struct OnHost {
  template <class Body>
  static const char* launch(const typename Body::Arguments& arguments, int64_t blocks,
                            void* /*stream*/) {
    for (int64_t block = blocks - 1; block >= 0; --block) {
      if constexpr (requires { Body::kPhases; }) {
        const auto shared = std::make_unique<typename Body::Shared>();
        std::memset(shared.get(), 0xff, sizeof *shared);  // NaN, wherever no thread writes.
        run_phases<Body, 0>(arguments, block, *shared);
      } else {
        for (int thread = kThreadsPerBlock - 1; thread >= 0; --thread)
          Body::run(arguments, block, thread);
      }
    }
    return nullptr;
  }

 private:
  template <class Body, int kPhase>
  static void run_phases(const typename Body::Arguments& arguments, int64_t block,
                         typename Body::Shared& shared) {
    for (int thread = kThreadsPerBlock - 1; thread >= 0; --thread) {
      Body::template run<kPhase>(arguments, block, thread, shared);
    }
    if constexpr (kPhase + 1 < Body::kPhases)
      run_phases<Body, kPhase + 1>(arguments, block, shared);
  }
};

}  // namespace myops::testing
