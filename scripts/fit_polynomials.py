"""Fit the polynomials of the math primitives and write csrc/formula/math/polynomials.h.

Each is a weighted least-squares fit at Chebyshev nodes, which is close to minimax. Coefficients
are rounded one at a time, and the rest refitted to make up for the rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp

mp.mp.dps = 60
HEADER = Path(__file__).parent.parent / "csrc/formula/math/polynomials.h"
NODES = 120
Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    target: Function
    weight: Function  # Turns an error of the polynomial into the primitive's relative error.
    interval: tuple[float, float]
    terms: tuple[int, int]  # For float and for double.


def odd_series(
    name: str, meaning: str, function: Function, end: float, terms: tuple[int, int]
) -> Fit:
    """P in function(x) = x + x^3 P(x^2), for |x| <= end."""
    return Fit(
        name,
        meaning,
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        (0, end * end),
        terms,
    )


def scaled_normal_tail(t: mp.mpf) -> mp.mpf:
    a = 3 * t / (1 - t)
    return mp.ncdf(-a) * mp.exp(a * a / 2) / (1 - t)


FITS = [
    Fit(
        "exp",
        "exp(r) = 1 + r + r^2 P(r), |r| <= ln(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(mp.expm1(r)),
        (-0.3468, 0.3468),
        (5, 10),
    ),
    Fit(
        "exp2",
        "2^f = 1 + f P(f), |f| <= 1 / 2",
        lambda f: (2**f - 1) / f,
        lambda f: abs(f) / 2**f,
        (-0.5, 0.5),
        (5, 11),
    ),
    odd_series("sin", "sin(r) = r + r^3 P(r^2), |r| <= pi / 2", mp.sin, 1.58, (4, 8)),
    odd_series("atanh", "atanh(s) = s + s^3 P(s^2), |s| <= 1 / 3", mp.atanh, 0.3334, (4, 10)),
    odd_series("atan", "atan(t) = t + t^3 P(t^2), |t| <= 1", mp.atan, 1, (8, 20)),
    Fit(
        "erf",
        "erf(x) = x + x P(x^2), |x| <= 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        (0, 1),
        (7, 12),
    ),
    Fit(
        "normal_tail",
        "Phi(-a) = exp(-a^2 / 2) (1 - t) (1/2 + t P(t - 1/2)), t = a / (a + 3), 0 <= a <= 40",
        lambda u: (scaled_normal_tail(u + 0.5) - 0.5) / (u + 0.5),
        lambda u: (u + 0.5) / scaled_normal_tail(u + 0.5),
        (-0.5, 40 / 43 - 0.5),
        (10, 24),
    ),
]


def solve(fit: Fit, terms: int, bits: int) -> tuple[list[float], float]:
    """Return the coefficients, lowest order first, and the largest weighted error."""
    low, high = fit.interval
    nodes = [low + (high - low) * (1 + mp.cospi((k + 0.5) / NODES)) / 2 for k in range(NODES)]
    weights = [fit.weight(x) for x in nodes]
    residual = mp.matrix([w * fit.target(x) for w, x in zip(weights, nodes, strict=True)])
    basis = mp.matrix(
        [[w * x**k for k in range(terms)] for w, x in zip(weights, nodes, strict=True)]
    )
    gram = basis.T * basis
    coefficients = []
    for k in range(terms):
        exact = mp.lu_solve(gram[k:, k:], basis[:, k:].T * residual)[0]
        with mp.workprec(bits):
            rounded = +exact
        residual -= basis[:, k] * rounded
        coefficients.append(float(rounded))
    return coefficients, float(mp.norm(residual, mp.inf))


def branch(fit: Fit, terms: int, bits: int) -> str:
    coefficients, error = solve(fit, terms, bits)
    literals = [f"{c:.9g}" if bits == 24 else repr(c) for c in coefficients]
    lines = ",\n".join(f"                  {literal}" for literal in literals)
    return f"    // Fit error {error:.1e}.\n    return horner(x,\n{lines});\n"


def main() -> None:
    functions = [
        f"// {fit.meaning}\ntemplate <class V>\nMYOPS_INLINE V {fit.name}_polynomial(V x) {{\n"
        f"  if constexpr (kSingle<V>) {{\n{branch(fit, fit.terms[0], 24)}"
        f"  }} else {{\n{branch(fit, fit.terms[1], 53)}  }}\n}}\n\n"
        for fit in FITS
    ]
    HEADER.write_text(
        "// Written by scripts/fit_polynomials.py; change that script, not this file.\n"
        "#pragma once\n\n#include <myops/formula/math/basics.h>\n\n"
        "namespace myops::inline MYOPS_ISA::math {\n// clang-format off\n\n"
        + "".join(functions)
        + "// clang-format on\n}  // namespace myops::inline MYOPS_ISA::math\n"
    )


if __name__ == "__main__":
    main()
