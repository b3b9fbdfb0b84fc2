// Compiles kernels at run time. CUDA's libraries are opened at first use and never linked, so one
// build loads beside any torch.
#pragma once

#include <dlfcn.h>
#include <myops/formula/compiler.h>
#include <myops/runtime/cuda/source.h>

#include <stdexcept>

namespace myops::cuda {

// This process cannot make that kernel.
struct MYOPS_API Unavailable : std::runtime_error {
  using runtime_error::runtime_error;
};

inline constexpr const char* kTorchCuda = "libtorch_cuda.so";

template <class Function>
Function* find(const char* library, const char* name) {
  void* const handle = dlopen(library, RTLD_LAZY);
  void* const found = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (found == nullptr) throw Unavailable(formula::concat("myops: ", dlerror()));
  return reinterpret_cast<Function*>(found);
}

// Returns its status, which is 0 for success.
int call(const char* library, const char* name, auto... arguments) {
  return find<int(decltype(arguments)...)>(library, name)(arguments...);
}

// For an architecture such as 90: machine code, or PTX if the card is newer than NVRTC.
MYOPS_API std::string compile(const Source& source, int architecture);

}  // namespace myops::cuda
