// The CPU's inner loops, which work on one box and a run of channels.
#pragma once

#include <myops/formula/element.h>

namespace myops::detection::cpu {

// A pixel that a bin reads along one axis, with the weights of all its samples added up.
// Bilinear weights are separable, so a bin's weights are the products of two such lists.
struct Tap {
  int64_t offset;  // In the map, in elements.
  double weight;
};

struct Taps {
  const Tap* taps;
  const int64_t* starts;  // Bin b has taps[starts[b]] up to taps[starts[b + 1]].
  int64_t bins;
  int64_t bin_stride;  // In the pooled array.
};

struct Work {
  void* map;
  void* pooled;
  int64_t channels;
  int64_t map_channel_stride;
  int64_t pooled_channel_stride;
  Taps rows, columns;
};

// Copies `channels` planes of `length` elements to or from a buffer with channels innermost.
struct Transfer {
  void* planes;
  void* buffer;
  int64_t channels;
  int64_t length;
  int64_t channel_stride;
  int64_t stride;
};

// Indexed by the ElementType of the tensors.
struct Table {
  void (*pool[kElementTypeCount])(const Work& work);
  void (*spread[kElementTypeCount])(const Work& work);  // Adds into a map of the compute type.
  void (*interleave[kElementTypeCount])(const Transfer& transfer);  // The buffer is as stored.
  void (*separate[kElementTypeCount])(const Transfer& transfer);    // It is of the compute type.
};

}  // namespace myops::detection::cpu
