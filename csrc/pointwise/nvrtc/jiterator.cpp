#include <dlfcn.h>
#include <myops/pointwise/nvrtc/jiterator.h>

#include <atomic>

namespace myops::pointwise::nvrtc {
namespace {

std::atomic<Jiterator*> of_cpu;

// at::cuda::CompileAndLaunchKernel. Linking it would keep a build for the CPU from loading without
// torch's CUDA libraries.
Jiterator* find_in_torch() {
  void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  return reinterpret_cast<Jiterator*>(dlsym(
      library,
      "_ZN2at4cuda22CompileAndLaunchKernelERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIc"
      "EEES8_iRKN3c1011SmallVectorINS_6TensorELj6EEERKNSA_INS9_6ScalarELj1EEEb"));
}

}  // namespace

Jiterator* jiterator_for(c10::Device device) {
  if (!device.is_cuda()) return of_cpu;
  static Jiterator* const found = find_in_torch();
  return found;
}

void set_jiterator_of_cpu(Jiterator* jiterator) { of_cpu = jiterator; }

}  // namespace myops::pointwise::nvrtc
