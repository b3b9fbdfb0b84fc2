#pragma once

#include <myops/pointwise/glue/term.h>

namespace myops::pointwise {

// A term computed with PyTorch's own operators, from its graph. This is what compilers and
// exporters trace, what other devices run, and how derivatives with no fused kernel are taken.
//
// With `may_read_data`, the costly care for infinities is skipped when a plain pass has no NaN.
at::Tensor decompose(const Term& term, c10::Device device, bool may_read_data = false);

}  // namespace myops::pointwise
