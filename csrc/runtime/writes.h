#pragma once

#include <cstdint>

namespace myops {

// Where an operator puts its result.
enum class Writes : uint8_t { fresh, in_place, out };

}  // namespace myops
