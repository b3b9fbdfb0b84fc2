// Loads and launches kernels through CUDA's driver.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/SmallVector.h>
#include <myops/runtime/cuda/nvrtc.h>

#include <map>
#include <mutex>
#include <span>

namespace myops::cuda {

class Kernel {
 public:
  // It lives as long as the process, since a CUDA graph may hold it. `image` is null, or a fatbin
  // that may have it.
  static const Kernel& of(const Source& source, const void* image = nullptr);

  // On the device's current stream. The body's Arguments are `settings`, and then `operands`. It
  // throws Unavailable if the kernel cannot be compiled or loaded.
  template <class Settings, class Operand = uint64_t>
  void launch(c10::Device device, int64_t blocks, const Settings& settings,
              std::span<Operand> operands = {}) const {
    static_assert(alignof(Settings) == 8 && alignof(Operand) == 8);
    c10::SmallVector<uint64_t, 256> words;
    words.resize_for_overwrite((sizeof settings + operands.size_bytes()) / 8);
    std::ranges::copy(std::as_bytes(operands),
                      std::ranges::copy(std::as_bytes(std::span(&settings, 1)),
                                        reinterpret_cast<std::byte*>(words.data()))
                          .out);
    launch_packed(device, blocks, words.data());
  }

  // What runs a kernel on the CPU's tensors. Only tests set it.
  MYOPS_API static void (*on_host)(const Source& source, int64_t blocks, const void* arguments);

 private:
  Kernel(Source source, const void* image) : source_(std::move(source)), image_(image) {}
  void launch_packed(c10::Device device, int64_t blocks, void* arguments) const;
  void* function_in(void* context, int device) const;

  Source source_;
  const void* image_;
  mutable std::mutex loading_;
  mutable std::map<void*, void*> functions_;  // Both by context.
  mutable std::map<void*, std::exception_ptr> failures_;
};

}  // namespace myops::cuda
