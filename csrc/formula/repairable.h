#pragma once

#include <cstdint>

namespace myops::formula {

// Which results of a routine a repair could change. Only those are worth testing for.
enum class Repairable : uint8_t { none, nan, non_finite };

}  // namespace myops::formula
