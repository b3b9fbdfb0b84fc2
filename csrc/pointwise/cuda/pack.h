// Loads and stores of one thread's pack. Each is a single access wherever the operand is contiguous
// and aligned.
#pragma once

#include <myops/pointwise/plan.h>
#include <myops/runtime/cuda/threads.h>

#include <cstring>

namespace myops::pointwise::cuda {

// A pack as whole words: the compiler would split a copy of 16-bit elements.
template <class Stored, int kPack>
struct alignas(sizeof(Stored) * kPack) Words {
  uint32_t words[sizeof(Stored) * kPack / 4];

  MYOPS_INLINE static bool fit(const Stored* at, int64_t stride, int count) {
    return stride == 1 && count == kPack && reinterpret_cast<uintptr_t>(at) % alignof(Words) == 0;
  }
};

template <class V, class Stored, int kPack>
MYOPS_INLINE V unpack(const Words<Stored, kPack>& packed) {
  ComputeOf<Stored> lanes[kPack];
  if constexpr (std::is_same_v<Stored, BFloat16>) {
    uint32_t wide[kPack];
    MYOPS_UNROLL
    for (int i = 0; i < kPack; ++i) {
      wide[i] = i % 2 == 0 ? packed.words[i / 2] << 16 : packed.words[i / 2] & 0xffff0000;
    }
    memcpy(lanes, wide, sizeof lanes);
  } else {
    Stored stored[kPack];
    memcpy(stored, &packed, sizeof packed);
    MYOPS_UNROLL
    for (int i = 0; i < kPack; ++i) lanes[i] = math::load_widened<1>(stored + i).lanes;
  }
  return V::load(lanes);
}

template <class Stored, class V>
MYOPS_INLINE Words<Stored, V::kLanes> pack(V value) {
  ComputeOf<Stored> lanes[V::kLanes];
  value.store(lanes);
  Words<Stored, V::kLanes> packed;
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(Stored) == 2) {  // One instruction rounds two.
    MYOPS_UNROLL
    for (int i = 0; i < V::kLanes; i += 2) {
      uint32_t& both = packed.words[i / 2];
      if constexpr (std::is_same_v<Stored, BFloat16>) {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(lanes[i + 1]), "f"(lanes[i]));
      } else {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(lanes[i + 1]), "f"(lanes[i]));
      }
    }
  } else {
    memcpy(&packed, lanes, sizeof packed);
  }
#else
  Stored stored[V::kLanes];
  MYOPS_UNROLL
  for (int i = 0; i < V::kLanes; ++i) math::store_narrowed<1>(lanes[i], stored + i);
  memcpy(&packed, stored, sizeof packed);
#endif
  return packed;
}

// Lanes past `count` repeat the first element.
template <math::IsTwin V, class Stored>
MYOPS_INLINE V load_as(const Stored* from, int64_t stride, int count) {
  using Pack = Words<Stored, V::kLanes>;
  if (Pack::fit(from, stride, count)) return unpack<V>(Pack(*reinterpret_cast<const Pack*>(from)));
  if (stride == 0) return V(math::load_widened<1>(from).lanes);
  ComputeOf<Stored> lanes[V::kLanes];
  // No load depends on a condition or on another load, so all are in flight at once.
  MYOPS_UNROLL
  for (int i = 0; i < V::kLanes; ++i) {
    lanes[i] = math::load_widened<1>(from + (i < count ? i : 0) * stride).lanes;
  }
  return V::load(lanes);
}

template <math::IsTwin V, class Stored>
MYOPS_INLINE void store_as(V value, Stored* to, int64_t stride, int count) {
  using Pack = Words<Stored, V::kLanes>;
  const Pack packed = pack<Stored>(value);
  if (Pack::fit(to, stride, count)) {
    *reinterpret_cast<Pack*>(to) = packed;
    return;
  }
  Stored stored[V::kLanes];
  memcpy(stored, &packed, sizeof packed);
  MYOPS_UNROLL
  for (int i = 0; i < V::kLanes; ++i) {
    if (i < count) to[i * stride] = stored[i];
  }
}

// The same for packs of one element.
template <class V, class Stored>
MYOPS_INLINE V load_as(const Stored* from, int64_t /*stride*/, int /*count*/) {
  return math::load_widened<1>(from);
}

template <class V, class Stored>
MYOPS_INLINE void store_as(V value, Stored* to, int64_t /*stride*/, int /*count*/) {
  math::store_narrowed<1>(value, to);
}

// The lanes from `count` on become `rest`.
template <class V>
MYOPS_INLINE V only_first(int count, V value, typename V::Element rest) {
  typename V::Element lanes[V::kLanes];
  value.store(lanes);
  MYOPS_UNROLL
  for (int i = 0; i < V::kLanes; ++i) lanes[i] = i < count ? lanes[i] : rest;
  return V::load(lanes);
}

template <class V>
MYOPS_INLINE V load_pack(const Operand& source, int64_t offset, int count) {
  if (source.data == nullptr) return V(source.number);
  return visit_data<typename V::Element>(source.data, source.type, [&](auto* from) {
    return load_as<V>(from + offset, source.strides[0], count);
  });
}

template <class V>
MYOPS_INLINE void store_pack(V value, const Operand& result, int64_t offset, int count) {
  visit_data<typename V::Element>(result.data, result.type, [&](auto* to) {
    store_as(value, to + offset, result.strides[0], count);
  });
}

}  // namespace myops::pointwise::cuda
