// A stack on the CPU. Each thread takes a block of points through all the steps.
#pragma once

#include <myops/pointwise/cpu/table.h>

#include <vector>

namespace myops::layers::stack {

// An argument, or a step's result. All memory is contiguous.
struct Place {
  bool has_rows = false;       // Then it is [rows, points, width].
  int64_t width = 1;           // A parameter's is 1, or that of its step.
  const void* data = nullptr;  // Null for a number, and for a result.
  double number = 0;
  bool needs_gradient = false;
  void* gradient = nullptr;  // Of an argument that needs one. It starts as zeros.
};

struct Source {
  int place;
  int row = 0;
};

struct Step {
  [[nodiscard]] bool is_linear() const { return forward.schedules == nullptr; }

  // In the routine's order; or the input, and a weight of [width, the input's width].
  std::vector<Source> sources;
  pointwise::cpu::Method forward = {}, backward = {};
  std::vector<int> gradients_in = {};  // For each result of the backward its source, or -1.
};

struct Network {
  ElementType type;
  int rows;
  int64_t points;
  std::vector<Place> places;  // The arguments, and then the steps' results.
  std::vector<Step> steps;
};

// How many elements hold the products' results, which spares the backward from computing them.
int64_t kept_length(const Network& network);

// `kept` may be null.
void forward_on_cpu(const Network& network, void* kept, void* result);
void backward_on_cpu(const Network& network, const void* kept, const void* gradient);

}  // namespace myops::layers::stack
