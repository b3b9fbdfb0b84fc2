#pragma once

#include <cstdint>

namespace myops {

// Where an operator puts its result. `fresh` is another name for `functional`.
enum class Writes : uint8_t { functional = 0, in_place = 1, out = 2, fresh = functional };

}  // namespace myops
