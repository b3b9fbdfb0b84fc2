#include <c10/util/Exception.h>
#include <myops/runtime/parallel.h>
#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <exception>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace myops {

// at::parallel_for is a template that needs OpenMP flags, and with Clang those bring in a second
// runtime. This entry point is compiled into torch, so it uses whichever pool torch has.
void parallel_for(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body) {
  if (count <= grain) {
    body(0, count);
    return;
  }
  struct Job {
    decltype(body) run;
    std::atomic_flag failed;
    std::exception_ptr failure;
  } job{body, {}, {}};
  const auto run_part = [](int64_t begin, int64_t end, void* context) {
    Job& shared = *static_cast<Job*>(context);
    try {
      shared.run(begin, end);
    } catch (...) {  // The C interface would reduce it to a code.
      if (!shared.failed.test_and_set()) shared.failure = std::current_exception();
    }
  };
  TORCH_CHECK(torch_parallel_for(0, count, grain, run_part, &job) == AOTI_TORCH_SUCCESS,
              "myops: torch's thread pool failed");
  if (job.failure) std::rethrow_exception(job.failure);
}

#ifdef __x86_64__
SubnormalResults::SubnormalResults(std::optional<bool> flush)
    : changed_(flush == (_MM_GET_FLUSH_ZERO_MODE() == _MM_FLUSH_ZERO_OFF)) {
  if (changed_) _mm_setcsr(_mm_getcsr() ^ _MM_FLUSH_ZERO_ON);
}

SubnormalResults::~SubnormalResults() {
  if (changed_) _mm_setcsr(_mm_getcsr() ^ _MM_FLUSH_ZERO_ON);
}
#else
SubnormalResults::SubnormalResults(std::optional<bool> /*flush*/) {}
SubnormalResults::~SubnormalResults() = default;
#endif

}  // namespace myops
