// What a pass's shapes give the steps that look along axes, on integers or on symbolic sizes.
#pragma once

#include <ATen/ops/arange.h>
#include <myops/pointwise/execution/layout.h>

namespace myops::pointwise {

// Those of the axes that a tensor of this rank has, counted from the end.
inline at::DimVector dims_of(formula::Axes axes, int64_t rank) {
  at::DimVector dims;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (is_among(axes, axis, rank)) dims.push_back(axis - rank);
  }
  return dims;
}

template <class Size>
Size count_along(c10::ArrayRef<Size> sizes, formula::Axes axes) {
  Size count = 1;
  for (const int64_t dim : dims_of(axes, std::ssize(sizes))) count *= sizes.end()[dim];
  return count;
}

// Of a step with this extent. `shape` is the pass's.
template <class Size>
Size length_along(const Pass& pass, const Shape<Size>& shape, formula::Axes axes,
                  const formula::Extent& extent) {
  formula::Axes spanned = 0;
  for (const int64_t dim : dims_of(axes, std::ssize(shape))) {
    const uint64_t arguments = extent[-1 - dim];
    bool spans = arguments == ~uint64_t{0};
    for (int i = 0; !spans && i < pass.routine->arguments.arity; ++i) {
      const at::Tensor& tensor = pass.arguments[i].tensor;
      spans = (arguments >> i & 1) != 0 && tensor.defined() && tensor.dim() >= -dim &&
              !known_equal(at::symint::size<Size>(tensor, dim), 1);
    }
    if (spans) spanned |= 1U << (-1 - dim);
  }
  return count_along<Size>(shape, spanned);
}

template <class Size>
at::Tensor index_along(const Pass& pass, const Shape<Size>& shape, formula::Axes axis,
                       at::TensorOptions options) {
  const Size length = count_along<Size>(shape, axis);
  TORCH_CHECK(options.dtype() == at::kDouble || !known_less(1 << 24, length), pass.formula->op,
              ": max and min along a dim take rows of at most 2^24 elements. Use amax or amin");
  at::Tensor index = at::arange(c10::Scalar(length), options);
  if (dims_of(axis, std::ssize(shape)).empty()) return index.sum();
  for (; axis > 1; axis >>= 1) index = index.unsqueeze(-1);
  return index;
}

}  // namespace myops::pointwise
