// All that a formula header needs. The build runs it once, to record its graph. A formula is a
// struct with these members:
//
//   signature      "name(inputs; parameters)", as in "gaussian(x; mean=0, sigma=1)"
//   apply(...)     the formula, on `auto` arguments in the signature's order. It may return
//                  a std::tuple
//
// and, if it needs them:
//
//   domain         what parameters given as numbers must satisfy, as in "sigma > 0, shift != 0"
//   zero_absorbs   true if 0 * inf and 0 / 0 mean 0 in it, which gives it limits at infinity
//   Slope          a struct whose apply(result, parameters...) is the derivative. Autograd then
//                  keeps the result in place of the input, within the Slope's own `domain`
//   builtin        the ATen operator that serves integer and complex tensors
//   fused_orders   the highest order of derivative to compile loops for: 1 by default, and at most
//                  3. With -1 not even the value is compiled. The evaluator runs the rest
//   initial        its module's values for parameters with no default, as in "alpha=1"
//   channel_dim    the default `dim` of its module, if not -1
//
// The catalogue's formulas also have:
//
//   description          the docstring
//   positional_inplace   true if the module takes `inplace` by position, as its namesake does
//   own_module           true if its modules are written by hand
#pragma once

#include <myops/formula/custom_gradient.h>
#include <myops/formula/functions.h>
#include <myops/formula/reductions.h>

#include <cmath>
#include <tuple>
#include <utility>
