// A thread's working memory: aligned for any register, and not initialised.
#pragma once

#include <cstdint>
#include <memory>
#include <new>

namespace myops {

inline constexpr std::align_val_t kScratchAlignment{64};

struct FreeScratch {
  void operator()(void* memory) const { ::operator delete(memory, kScratchAlignment); }
};

template <class T>
using Scratch = std::unique_ptr<T[], FreeScratch>;

template <class T>
Scratch<T> allocate_scratch(int64_t count) {
  return Scratch<T>(static_cast<T*>(::operator new(count * sizeof(T), kScratchAlignment)));
}

}  // namespace myops
