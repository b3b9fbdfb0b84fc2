// Runs the CUDA path on CPU tensors. A kernel that is not linked into the program is compiled for
// the host at first use, with MYOPS_COMPILE.
#pragma once

#include <c10/util/Exception.h>
#include <myops/runtime/cuda/kernel.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace myops::testing {

inline void launch_on_host(const cuda::Source& source, int64_t blocks, const void* arguments) {
  if (dlsym(RTLD_DEFAULT, source.name.c_str()) == nullptr) {
    const auto stem = std::filesystem::temp_directory_path() / c10::str(source.name, '_', getpid());
    const std::string file = stem.string() + ".cpp";
    const std::string library = stem.string() + ".so";
    std::ofstream(file) << "#include <on_host.h>\n" << source.text;
    setenv("MYOPS_SOURCE", file.c_str(), 1);
    setenv("MYOPS_LIBRARY", library.c_str(), 1);
    // NOLINTNEXTLINE(bugprone-command-processor,cert-env33-c): it runs the compiler.
    TORCH_CHECK(std::system(MYOPS_COMPILE R"( "$MYOPS_SOURCE" -o "$MYOPS_LIBRARY")") == 0);
    TORCH_CHECK(dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL) != nullptr, dlerror());
    std::filesystem::remove(file);
    std::filesystem::remove(library);
  }
  reinterpret_cast<void (*)(int64_t, const void*)>(dlsym(RTLD_DEFAULT, source.name.c_str()))(
      blocks, arguments);
}

}  // namespace myops::testing
