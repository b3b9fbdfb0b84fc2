// The shape and strides of a pass's value. The CPU and CUDA kernels use it on integers and Meta
// kernels on symbolic sizes, so the two cannot disagree.
#pragma once

#include <myops/pointwise/execution/pass.h>

#include <numeric>

namespace myops::pointwise {

// Of symbolic sizes, these say only what is known without looking at data.
inline bool known_equal(int64_t a, int64_t b) { return a == b; }
inline bool known_less(int64_t a, int64_t b) { return a < b; }
inline bool may_equal(int64_t a, int64_t b) { return a == b; }
inline int64_t at_least_one(int64_t size) { return std::max<int64_t>(size, 1); }
inline bool known_equal(const c10::SymInt& a, const c10::SymInt& b) {
  return TORCH_GUARD_OR_FALSE(a.sym_eq(b));
}
inline bool known_less(const c10::SymInt& a, const c10::SymInt& b) {
  return TORCH_GUARD_OR_FALSE(a.sym_lt(b));
}
inline bool may_equal(const c10::SymInt& a, const c10::SymInt& b) {
  return a.sym_eq(b).expect_true(__FILE__, __LINE__);
}
inline c10::SymInt at_least_one(const c10::SymInt& size) { return size.max(1); }

inline bool is_among(formula::Axes axes, int64_t axis, int64_t rank) {
  return rank - axis <= formula::kMaxAxes && (axes >> (rank - 1 - axis) & 1) != 0;
}

template <class Size>
using Shape = c10::SmallVector<Size, 6>;

template <class Size>
bool has_shape(const at::Tensor& tensor, const Shape<Size>& shape) {
  return std::ranges::equal(at::symint::sizes<Size>(tensor), shape,
                            [](const Size& a, const Size& b) { return known_equal(a, b); });
}

template <class Size>
Shape<Size> broadcast_shape(const Pass& pass) {
  Shape<Size> shape;
  pass.for_each_tensor([&](int position, const at::Tensor& tensor) {
    const auto sizes = at::symint::sizes<Size>(tensor);
    if (shape.empty()) {
      shape.assign(sizes.begin(), sizes.end());
      return;
    }
    Shape<Size> joint = shape;
    if (sizes.size() > joint.size()) joint.insert(joint.begin(), sizes.size() - joint.size(), 1);
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      Size& size = joint[joint.size() - sizes.size() + axis];
      if (known_equal(sizes[axis], 1)) continue;
      TORCH_CHECK(known_equal(size, 1) || may_equal(size, sizes[axis]), pass.formula->op, ": ",
                  pass.formula->name_of(position), " has the shape ", sizes,
                  ", which does not broadcast with ", c10::ArrayRef<Size>(shape));
      size = sizes[axis];
    }
    shape = std::move(joint);
  });
  return shape;
}

// A tensor's stride along an axis of the result, which is 0 where it is broadcast.
template <class Size>
Size stride_along(const at::Tensor& tensor, int64_t axis, int64_t rank) {
  const auto sizes = at::symint::sizes<Size>(tensor);
  axis -= rank - std::ssize(sizes);
  return axis < 0 || known_equal(sizes[axis], 1) ? 0 : at::symint::strides<Size>(tensor)[axis];
}

// The result is dense, with its axes in the order of the first tensor that tells them apart.
template <class Size>
struct Layout {
  explicit Layout(const Pass& pass) : sizes(broadcast_shape<Size>(pass)), order(sizes.size()) {
    std::iota(order.rbegin(), order.rend(), 0);
    // An insertion sort, because two axes may have no order between them.
    for (int i = 1; i < rank(); ++i) {
      for (int moving = i, other = i - 1; other >= 0; --other) {
        const int comparison = compare(pass, order[moving], order[other]);
        if (comparison > 0) break;
        if (comparison < 0) std::swap(order[std::exchange(moving, other)], order[other]);
      }
    }
    make_dense();
    if (rank() > 1) keep_unit_strides(pass.arguments[0].tensor);
  }

  [[nodiscard]] int rank() const { return static_cast<int>(sizes.size()); }

  // With the axes in the same order.
  [[nodiscard]] Layout resized(Shape<Size> other_sizes) const {
    Layout other = *this;
    other.sizes = std::move(other_sizes);
    other.make_dense();
    return other;
  }

  Shape<Size> sizes;
  Shape<Size> strides;
  Shape<int> order;  // The fastest axis first.

 private:
  void make_dense() {
    strides.resize(sizes.size());
    Size stride = 1;
    for (const int axis : order) {
      strides[axis] = stride;
      stride *= at_least_one(sizes[axis]);
    }
  }

  [[nodiscard]] int compare(const Pass& pass, int a, int b) const {
    int comparison = 0;
    pass.for_each_tensor([&](int /*position*/, const at::Tensor& tensor) {
      if (comparison != 0) return;
      const Size along_a = stride_along<Size>(tensor, a, rank());
      const Size along_b = stride_along<Size>(tensor, b, rank());
      if (known_equal(along_a, 0) || known_equal(along_b, 0)) return;
      comparison = known_less(along_b, along_a) - known_less(along_a, along_b);
    });
    return comparison;
  }

  // The strides of axes of size 1 are how [N, C, 1, 1] says that it is channels_last.
  void keep_unit_strides(const at::Tensor& input) {
    if (!input.defined() || !has_shape(input, sizes)) return;
    const auto kept = at::symint::strides<Size>(input);
    for (int axis = 0; axis < rank(); ++axis) {
      if (!known_equal(sizes[axis], 1) && !known_equal(kept[axis], strides[axis])) return;
    }
    strides.assign(kept.begin(), kept.end());
  }
};

}  // namespace myops::pointwise
