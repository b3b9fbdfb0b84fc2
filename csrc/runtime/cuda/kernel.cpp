#include <c10/core/DeviceGuard.h>
#include <c10/util/Synchronized.h>
#include <myops/runtime/cuda/kernel.h>
#include <myops/runtime/cuda/threads.h>

namespace myops::cuda {
namespace {

constexpr const char* kDriver = "libcuda.so.1";
constexpr int kMajorCapability = 75, kMinorCapability = 76;  // Of CUdevice_attribute.

template <class Error = std::runtime_error>
void check(int status, std::string_view action) {
  if (status == 0) return;
  const char* reason = "an unknown error";
  call(kDriver, "cuGetErrorString", status, &reason);
  throw Error(c10::str("myops: CUDA could not ", action, ": ", reason));
}

// A thread that has not used CUDA has none, even under a guard for its device.
void* current_context(int device) {
  static auto* const get = find<int(void**)>(kDriver, "cuCtxGetCurrent");
  void* context = nullptr;
  if (get(&context) == 0 && context != nullptr) return context;
  check(call(kDriver, "cuDevicePrimaryCtxRetain", &context, device), "start");
  check(call(kDriver, "cuCtxSetCurrent", context), "start");
  return context;
}

// Null if the image lacks this kernel, or has no code for this card.
void* find_prebuilt(const void* image, void* context, const std::string& name) {
  static auto* const all = new c10::Synchronized<std::map<std::pair<const void*, void*>, void*>>;
  return all->withLock([&](auto& modules) -> void* {
    void*& module = modules[{image, context}];
    if (module == nullptr && call(kDriver, "cuModuleLoadData", &module, image) != 0) return nullptr;
    void* function = nullptr;
    const int status = call(kDriver, "cuModuleGetFunction", &function, module, name.c_str());
    return status == 0 ? function : nullptr;
  });
}

int architecture_of(int device) {
  int major = 0, minor = 0;
  check(call(kDriver, "cuDeviceGetAttribute", &major, kMajorCapability, device), "find the card");
  check(call(kDriver, "cuDeviceGetAttribute", &minor, kMinorCapability, device), "find the card");
  return 10 * major + minor;
}

}  // namespace

void (*Kernel::on_host)(const Source&, int64_t, const void*) = nullptr;

const Kernel& Kernel::of(const Source& source, const void* image) {
  static auto* const all = new c10::Synchronized<std::map<std::string_view, const Kernel*>>;
  return *all->withLock([&](auto& by_text) {
    if (const auto found = by_text.find(source.text); found != by_text.end()) return found->second;
    const auto* const made = new Kernel(source, image);
    return by_text[made->source_.text] = made;
  });
}

void* Kernel::function_in(void* context, int device) const {
  const std::scoped_lock lock(loading_);
  void*& function = functions_[context];
  if (function == nullptr && image_ != nullptr)
    function = find_prebuilt(image_, context, source_.name);
  if (function != nullptr) return function;
  if (failures_[context]) std::rethrow_exception(failures_[context]);
  std::string code;
  try {
    code = compile(source_, architecture_of(device));
  } catch (const Unavailable&) {
    failures_[context] = std::current_exception();
    throw;
  }
  void* module = nullptr;
  void* loaded = nullptr;
  check<Unavailable>(call(kDriver, "cuModuleLoadData", &module, code.c_str()), "load a kernel");
  check<Unavailable>(call(kDriver, "cuModuleGetFunction", &loaded, module, source_.name.c_str()),
                     "load a kernel");
  return function = loaded;
}

void Kernel::launch_packed(c10::Device device, int64_t blocks, void* arguments) const {
  if (!device.is_cuda() && on_host != nullptr) return on_host(source_, blocks, arguments);
  if (!device.is_cuda()) throw Unavailable("myops: a CUDA kernel needs CUDA tensors");
  TORCH_CHECK(blocks <= INT32_MAX, "myops: a tensor has too many rows for one CUDA launch");
  static auto* const get_stream =
      find<int(int, void**)>(kTorchCuda, "aoti_torch_get_current_cuda_stream");
  using Size = unsigned;
  static auto* const launch =
      find<int(void*, Size, Size, Size, Size, Size, Size, Size, void*, void**, void**)>(
          kDriver, "cuLaunchKernel");
  const c10::DeviceGuard guard(device);
  void* stream = nullptr;
  TORCH_CHECK(get_stream(device.index(), &stream) == 0, "myops: torch has no stream on ", device);
  void* const function = function_in(current_context(device.index()), device.index());
  check(launch(function, blocks, 1, 1, kThreadsPerBlock, 1, 1, 0, stream, &arguments, nullptr),
        "launch a kernel");
}

}  // namespace myops::cuda
