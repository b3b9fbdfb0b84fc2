#include <c10/util/ScopeExit.h>
#include <myops/runtime/cache.h>
#include <myops/runtime/cuda/nvrtc.h>

#include <algorithm>
#include <vector>

namespace myops::cuda {
namespace {

// CMake writes this: kHeaderNames and kHeaderTexts, with all that a body includes, and kFlags.
#include <device_headers.inc>

// A library that depends on torch's own NVRTC. In torch 2.10 only the second does, which needs a
// driver.
const char* nvrtc() {
  void* const first = dlopen(kTorchCuda, RTLD_LAZY);
  return first != nullptr && dlsym(first, "nvrtcVersion") ? kTorchCuda : "libcaffe2_nvrtc.so";
}

// What NVRTC gives by a pair of functions: one for its size, and one for itself.
std::string output_of(void* program, const std::string& kind) {
  size_t size = 0;
  call(nvrtc(), ("nvrtcGet" + kind + "Size").c_str(), program, &size);
  std::string output(size, '\0');
  call(nvrtc(), ("nvrtcGet" + kind).c_str(), program, output.data());
  return output;
}

std::string run_nvrtc(const Source& source, int architecture) {
  int count = 0;
  call(nvrtc(), "nvrtcGetNumSupportedArchs", &count);
  std::vector<int> known(count);
  call(nvrtc(), "nvrtcGetSupportedArchs", known.data());
  std::erase_if(known, [&](int each) { return each > architecture; });
  const int nearest = known.empty() ? architecture : std::ranges::max(known);
  const bool is_exact = nearest == architecture;
  const std::string target = formula::concat("-arch=", is_exact ? "sm_" : "compute_", nearest);
  std::vector<const char*> flags{target.c_str(), "-default-device", "-w"};
  flags.insert(flags.end(), std::begin(kFlags), std::end(kFlags));

  void* program = nullptr;
  call(nvrtc(), "nvrtcCreateProgram", &program, source.text.c_str(), source.name.c_str(),
       static_cast<int>(std::size(kHeaderNames)), kHeaderTexts, kHeaderNames);
  const auto destroy =
      c10::make_scope_exit([&] { call(nvrtc(), "nvrtcDestroyProgram", &program); });
  if (call(nvrtc(), "nvrtcCompileProgram", program, static_cast<int>(flags.size()), flags.data()) !=
      0) {
    const std::string log = output_of(program, "ProgramLog").substr(0, 1000);
    throw Unavailable(formula::concat("myops: NVRTC failed: ", log.c_str()));
  }
  return output_of(program, is_exact ? "CUBIN" : "PTX");
}

}  // namespace

std::string compile(const Source& source, int architecture) {
  int major = 0, minor = 0;
  call(nvrtc(), "nvrtcVersion", &major, &minor);
  return cached(formula::concat(major, '.', minor, ' ', architecture, kDigest, source.text),
                [&] { return run_nvrtc(source, architecture); });
}

}  // namespace myops::cuda
