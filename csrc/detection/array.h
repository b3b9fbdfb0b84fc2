#pragma once

#include <cstdint>

namespace myops::detection {

// A four-dimensional tensor: [image or box, channel, row, column].
struct Array {
  void* data;
  int64_t sizes[4];
  int64_t strides[4];
};

Array array_of(const auto& tensor, void* data) {
  return {data,
          {tensor.size(0), tensor.size(1), tensor.size(2), tensor.size(3)},
          {tensor.stride(0), tensor.stride(1), tensor.stride(2), tensor.stride(3)}};
}

}  // namespace myops::detection
