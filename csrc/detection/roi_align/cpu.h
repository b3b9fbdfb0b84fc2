#pragma once

#include <myops/detection/roi_align/geometry.h>

namespace myops::detection::cpu {

// Both refuse a box with a wrong batch index, and write every element of their result.
void pool(const Pooling& pooling);
void spread(const Pooling& pooling);

}  // namespace myops::detection::cpu
