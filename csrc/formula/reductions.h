// The steps that look along axes, for a formula's header.
#pragma once

#include <myops/formula/symbol.h>

namespace myops::formula {

// As in PyTorch, each reduces its own operand's elements and keeps the axes. Where several elements
// are the largest, they share the gradient.
inline Symbol mean_over(Axes axes, Symbol x) { return with_number(Operation::mean, axes, x); }
inline Symbol max_over(Axes axes, Symbol x) { return with_number(Operation::amax, axes, x); }
inline Symbol sum_over(Axes axes, Symbol x, Symbol counted) {
  return with_number(Operation::sum, axes, x, counted);
}
inline Symbol sum_over(Axes axes, Symbol x) { return sum_over(axes, x, x); }

// How many elements x has along those axes.
inline Symbol length_along(Axes axes, Symbol x) { return with_number(Operation::length, axes, x); }
inline Symbol index_along(Axes axis) { return with_number(Operation::index, axis); }

// The same for the last axis.
inline Symbol row_sum(Symbol x) { return sum_over(1, x); }
inline Symbol row_mean(Symbol x) { return mean_over(1, x); }
inline Symbol row_max(Symbol x) { return max_over(1, x); }
inline Symbol row_length(Symbol x) { return length_along(1, x); }

// Each is x, and makes the operator refuse some calls. See ShapeRules in axes.h.
inline Symbol nonempty_along(Axes axes, Symbol x) {
  return with_number(Operation::nonempty, axes, x);
}
inline Symbol with_ndim(int ndim, Symbol x) { return with_number(Operation::with_ndim, ndim, x); }
inline Symbol only_last_axes(int count, Symbol x) {
  return with_number(Operation::only_last, count, x);
}

}  // namespace myops::formula
