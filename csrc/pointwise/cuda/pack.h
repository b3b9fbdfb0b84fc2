// Loads and stores of one thread's pack. Each is a 16-byte access wherever the operand is
// contiguous and aligned, which is checked for every pointer.
#pragma once

#include <myops/pointwise/plan.h>
#include <myops/runtime/convert.h>

#include <cstring>

namespace myops::pointwise::cuda {

// A pack as whole words: the compiler would split a copy of 16-bit elements.
template <class Stored, int kPack>
struct alignas(sizeof(Stored) * kPack < 16 ? sizeof(Stored) * kPack : 16) Words {
  uint32_t words[sizeof(Stored) * kPack / 4];

  MYOPS_INLINE static bool fit(const Stored* at, int64_t stride, int count) {
    return stride == 1 && count == kPack && reinterpret_cast<uintptr_t>(at) % alignof(Words) == 0;
  }
};

template <class V, class Stored, int kPack>
MYOPS_INLINE V unpack(const Words<Stored, kPack>& words) {
  Stored stored[kPack];
  memcpy(stored, &words, sizeof words);
  ComputeOf<Stored> lanes[kPack];
  MYOPS_UNROLL
  for (int i = 0; i < kPack; ++i) lanes[i] = math::load_widened<1>(stored + i).lanes;
  return V::load(lanes);
}

template <class Stored, class V>
MYOPS_INLINE Words<Stored, V::kLanes> pack(V value) {
  ComputeOf<Stored> lanes[V::kLanes];
  value.store(lanes);
  Stored stored[V::kLanes];
  MYOPS_UNROLL
  for (int i = 0; i < V::kLanes; ++i) math::store_narrowed<1>(lanes[i], stored + i);
  Words<Stored, V::kLanes> words;
  memcpy(&words, stored, sizeof words);
  return words;
}

// Lanes past `count` repeat the first element.
template <int kPack, class Stored>
MYOPS_INLINE void load_as(const Stored* from, int64_t stride, int count, ComputeOf<Stored>* lanes) {
  Stored stored[kPack];
  if (Words<Stored, kPack>::fit(from, stride, count)) {
    const auto words = *reinterpret_cast<const Words<Stored, kPack>*>(from);
    memcpy(stored, &words, sizeof words);
  } else if (stride == 0) {
    const Stored only = *from;
    MYOPS_UNROLL
    for (Stored& element : stored) element = only;
  } else {
    // No load depends on a condition or on another load, so all are in flight at once.
    MYOPS_UNROLL
    for (int i = 0; i < kPack; ++i) stored[i] = from[(i < count ? i : 0) * stride];
  }
  MYOPS_UNROLL
  for (int i = 0; i < kPack; ++i) lanes[i] = math::load_widened<1>(stored + i).lanes;
}

template <int kPack, class Stored>
MYOPS_INLINE void store_as(Stored* to, int64_t stride, int count, const ComputeOf<Stored>* lanes) {
  Stored stored[kPack];
  MYOPS_UNROLL
  for (int i = 0; i < kPack; ++i) math::store_narrowed<1>(lanes[i], stored + i);
  if (Words<Stored, kPack>::fit(to, stride, count)) {
    Words<Stored, kPack> words;
    memcpy(&words, stored, sizeof words);
    *reinterpret_cast<Words<Stored, kPack>*>(to) = words;
  } else {
    MYOPS_UNROLL
    for (int i = 0; i < kPack; ++i) {
      if (i < count) to[i * stride] = stored[i];
    }
  }
}

template <class V>
MYOPS_INLINE V load_pack(const Operand& source, int64_t offset, int count) {
  using T = typename V::Element;
  if (source.data == nullptr) return V(source.number);
  T lanes[V::kLanes];
  const int64_t stride = source.strides[0];
  if (sizeof(T) == sizeof(double) || source.type == ElementType::float32) {
    load_as<V::kLanes>(static_cast<const T*>(source.data) + offset, stride, count, lanes);
  } else if constexpr (sizeof(T) == sizeof(float)) {
    if (source.type == ElementType::float16) {
      load_as<V::kLanes>(static_cast<const Float16*>(source.data) + offset, stride, count, lanes);
    } else {
      load_as<V::kLanes>(static_cast<const BFloat16*>(source.data) + offset, stride, count, lanes);
    }
  }
  return V::load(lanes);
}

template <class V>
MYOPS_INLINE void store_pack(V value, const Operand& result, int64_t offset, int count) {
  using T = typename V::Element;
  T lanes[V::kLanes];
  value.store(lanes);
  const int64_t stride = result.strides[0];
  if (sizeof(T) == sizeof(double) || result.type == ElementType::float32) {
    store_as<V::kLanes>(static_cast<T*>(result.data) + offset, stride, count, lanes);
  } else if constexpr (sizeof(T) == sizeof(float)) {
    if (result.type == ElementType::float16) {
      store_as<V::kLanes>(static_cast<Float16*>(result.data) + offset, stride, count, lanes);
    } else {
      store_as<V::kLanes>(static_cast<BFloat16*>(result.data) + offset, stride, count, lanes);
    }
  }
}

}  // namespace myops::pointwise::cuda
