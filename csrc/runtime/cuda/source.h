// The text of one CUDA kernel. nvcc may compile it during the build, and NVRTC at run time.
#pragma once

#include <myops/formula/errors.h>

namespace myops::cuda {

struct Source {
  // `body` spells a type, which that header declares. It may refer to `declarations`.
  Source(std::string_view label, std::string_view header, std::string_view body,
         std::string_view declarations = {}) {
    using formula::concat;
    const std::string content = concat(declarations, "using Body = ", body, ";\n");
    name = concat("myops_", label, '_', std::hex, std::hash<std::string>()(content));
    text = concat("#include <myops/", header, ">\nnamespace myops::", name, " {\n", content,
                  "MYOPS_KERNEL(", name, ", Body)\n}\n");
  }

  std::string name;  // It has a hash of the rest, so a prebuilt kernel of this name is this one.
  std::string text;
};

// In the order of ElementType.
inline constexpr const char* kTypeNames[] = {"float", "double", "Float16", "BFloat16"};

}  // namespace myops::cuda
