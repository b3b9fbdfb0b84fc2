// Computes terms, below autograd.
#pragma once

#include <myops/pointwise/glue/term.h>

namespace myops::pointwise {

enum class Backend : uint8_t { cpu, cuda, meta, decomposed };

// The device of the term's tensors. A 0-dim CPU tensor may join any other.
c10::Device common_device(const Term& term);

// Writes the result to `into` if that is defined. It must have the result's shape and type.
at::Tensor compute(Backend backend, const Term& term, const at::Tensor& into = {});

std::vector<at::Tensor> compute_gradients(Backend backend, const Term& term,
                                          c10::IntArrayRef wanted);

}  // namespace myops::pointwise
