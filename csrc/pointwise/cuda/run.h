#pragma once

#include <c10/core/Device.h>
#include <myops/pointwise/cuda/table.h>

namespace myops::pointwise::cuda {

// Carries out a plan of at least one element on the device's current stream. With launchers that
// run on the host, `device` is the CPU.
void run(Plan& plan, const Launchers& launchers, c10::Device device);

}  // namespace myops::pointwise::cuda
