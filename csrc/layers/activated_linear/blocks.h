// Cuts the leading axes of broadcast tensors into blocks of rows that follow one another.
#pragma once

#include <ATen/core/Tensor.h>
#include <myops/formula/element.h>

namespace myops::layers::activated_linear {

class Blocks {
 public:
  // A row is the last `feature_dims` axes of `shape`.
  Blocks(at::IntArrayRef shape, int64_t feature_dims, int64_t most_rows)
      : shape_(shape), axis_(std::ssize(shape) - feature_dims - 1) {
    while (axis_ >= 0 && inner_rows_ * shape_[axis_] <= most_rows) inner_rows_ *= shape_[axis_--];
    if (axis_ < 0) return;
    const int64_t size = shape_[axis_];
    // Blocks of equal length leave no short one at the end.
    along_axis_ = divide_up(size, most_rows / inner_rows_);
    length_ = divide_up(size, along_axis_);
    along_axis_ = divide_up(size, length_);
  }

  [[nodiscard]] int64_t count() const {
    return along_axis_ *
           c10::multiply_integers(shape_.begin(), shape_.begin() + std::max<int64_t>(axis_, 0));
  }
  [[nodiscard]] int64_t most_rows() const { return inner_rows_ * length_; }

  // Whether no two blocks share an element of it.
  [[nodiscard]] bool divides(const at::Tensor& tensor) const {
    for (int64_t axis = 0; axis <= axis_; ++axis) {
      if (shape_[axis] > 1 && !varies_along(tensor, axis)) return false;
    }
    return true;
  }

  // A block's part of a tensor that broadcasts to the shape.
  [[nodiscard]] at::Tensor cut(at::Tensor tensor, int64_t block) const {
    for (int64_t axis = axis_; axis >= 0; --axis) {
      const int64_t radix = axis == axis_ ? along_axis_ : shape_[axis];
      const int64_t length = axis == axis_ ? length_ : 1;
      const int64_t start = block % radix * length;
      block /= radix;
      if (varies_along(tensor, axis))
        tensor = tensor.slice(axis - std::ssize(shape_), start, start + length);
    }
    return tensor;
  }

 private:
  [[nodiscard]] bool varies_along(const at::Tensor& tensor, int64_t axis) const {
    const int64_t own = axis - std::ssize(shape_) + tensor.dim();
    return own >= 0 && tensor.size(own) > 1;
  }

  at::DimVector shape_;
  int64_t
      axis_;  // The one that is cut into lengths, or -1. Each block has one index on those before.
  int64_t inner_rows_ = 1;
  int64_t length_ = 1;
  int64_t along_axis_ = 1;
};

}  // namespace myops::layers::activated_linear
