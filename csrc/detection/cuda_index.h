// Where a CUDA thread's element is. Int is int32_t wherever that reaches every element.
#pragma once

#include <myops/detection/array.h>
#include <myops/runtime/threads.h>

namespace myops::detection::cuda {

// The position-th element of an array, counted so that neighbouring threads touch neighbours.
template <class Int>
struct Index {
  MYOPS_INLINE Index(Int position, const Array& array, Int channels) {
    const bool channels_last = array.strides[1] == 1;
    if (channels_last) channel = take(position, channels);
    column = take(position, static_cast<Int>(array.sizes[3]));
    row = take(position, static_cast<Int>(array.sizes[2]));
    if (!channels_last) channel = take(position, channels);
    first = position;
  }

  Int first, channel = 0, row, column;

 private:
  MYOPS_INLINE static Int take(Int& position, Int size) {
    using Unsigned = std::make_unsigned_t<Int>;
    const auto outer =
        static_cast<Int>(static_cast<Unsigned>(position) / static_cast<Unsigned>(size));
    const Int index = position - outer * size;
    position = outer;
    return index;
  }
};

template <class Int>
MYOPS_INLINE Int offset_of(const Array& array, Int first, Int channel, Int row, Int column) {
  const auto stride = [&](int axis) { return static_cast<Int>(array.strides[axis]); };
  return first * stride(0) + channel * stride(1) + row * stride(2) + column * stride(3);
}

}  // namespace myops::detection::cuda
