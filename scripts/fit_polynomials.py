"""Fit the polynomials of the math primitives and write csrc/formula/math/polynomials.h.

Each is a weighted least-squares fit at Chebyshev nodes, which is close to minimax. Coefficients
are rounded one at a time, and the rest refitted to make up for the rounding. The tables for
processors that can hold one in registers go to tables.h.
"""

import itertools
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp

mp.mp.dps = 60
FOLDER = Path(__file__).parent.parent / "csrc/formula/math"
NODES = 120
Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    target: Function
    weight: Function  # Turns an error of the polynomial into the primitive's relative error.
    interval: tuple[float, float]
    terms: tuple[int, int]  # For float and for double, which may have none.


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
    Fit(
        "short_exp",
        "exp(r) = 1 + r + r^2 P(r), |r| <= ln(2) / 64",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2,
        (-0.0109, 0.0109),
        (2, 0),
    ),
    Fit(
        "short_exp2",
        "2^f = 1 + f P(f), |f| <= 1 / 64",
        lambda f: (2**f - 1) / f,
        abs,
        (-1 / 64, 1 / 64),
        (2, 0),
    ),
    Fit(
        "coth",
        "r coth(r) = 1 + r^2 P(r^2), |r| <= 3 ln(2) / 8",
        lambda z: (mp.sqrt(z) * mp.coth(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        (0, 0.2605**2),
        (2, 0),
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


def single(number: mp.mpf) -> mp.mpf:
    with mp.workprec(24):
        return +number


def coefficients_of(fit: Fit, terms: int, bits: int) -> str:
    coefficients, error = solve(fit, terms, bits)
    literals = [f"{c:.9g}" if bits == 24 else repr(c) for c in coefficients]
    lines = ",\n     ".join(literals)
    return f"    // {'Float' if bits == 24 else 'Double'}: error {error:.1e}.\n    {{{lines}}}"


def polynomial(fit: Fit) -> str:
    rows = [
        coefficients_of(fit, *each) for each in zip(fit.terms, (24, 53), strict=True) if each[0]
    ]
    name = "".join(map(str.capitalize, fit.name.split("_")))
    declaration = f"inline constexpr Polynomial<{fit.terms[0]}, {fit.terms[1] or 1}> k{name}Fit"
    if not fit.terms[1]:
        rows[0] += ", {}"
    return f"// {fit.meaning}\n{declaration}{{\n" + ",\n".join(rows) + "};\n"


def centre_of(function: Function, low: mp.mpf, high: mp.mpf) -> mp.mpf:
    """A float near the middle where the function's value is nearly a float too."""
    if low == 0:
        return mp.mpf(0)
    candidates = (single(low + (high - low) * (0.3 + 0.3 * k / 997)) for k in range(998))
    return min(candidates, key=lambda x: abs(single(function(x)) / function(x) - 1))


def piece(function: Function, low: mp.mpf, high: mp.mpf) -> list[float]:
    """Its centre, and the six coefficients of a polynomial in the distance from there."""
    centre = centre_of(function, low, high)
    value = function(centre)
    fit = Fit(
        "",
        "",
        lambda r: (function(centre + r) - value) / r,
        lambda r: abs(r / function(centre + r)),
        (low - centre, high - centre),
        (5, 0),
    )
    return [float(centre), float(single(value)), *solve(fit, 5, 24)[0]]


def table(name: str, meaning: str, rows: Sequence[Sequence[float]]) -> str:
    def written(row: Sequence[float]) -> str:
        numbers = ", ".join(f"{number:.9g}" for number in row)
        return textwrap.fill(numbers, 98, initial_indent="    {", subsequent_indent="     ")

    body = "".join(f"{written(row)}}},\n" for row in rows)
    declaration = f"alignas(64) inline constexpr float {name}[{len(rows)}][{len(rows[0])}]"
    return f"// {meaning}\n{declaration} = {{\n{body}}};\n"


def piecewise(name: str, meaning: str, function: Function, ends: Sequence[Sequence[mp.mpf]]) -> str:
    rows = list(zip(*(piece(function, *pair) for pair in ends), strict=True))
    return table(name, f"{meaning}: the pieces' centres, then each order's coefficients", rows)


def tanh_pieces() -> str:
    """The piece of a <= 9.5 is a (3.625 - 0.2125 a), rounded."""

    def where_it_is(index: float) -> mp.mpf:
        return (3.625 - mp.sqrt(3.625**2 - 4 * 0.2125 * index)) / (2 * 0.2125)

    edges = [mp.mpf(0), *(where_it_is(k + 0.5) for k in range(15)), mp.mpf(9.5)]
    return piecewise("kTanhPieces", "tanh(a)", mp.tanh, list(itertools.pairwise(edges)))


def normal_tail_pieces() -> str:
    """The piece of a < 15 is four bits of a + 1: two of its exponent, and the next two."""
    edges = [2 ** (k // 4) * (1 + mp.mpf(k % 4) / 4) - 1 for k in range(17)]
    ends = list(itertools.pairwise(edges))
    return piecewise(
        "kNormalTailPieces",
        "Phi(-a) exp(a^2 / 2)",
        lambda a: mp.ncdf(-a) * mp.exp(a * a / 2),
        ends[4:] + ends[:4],
    )


def write(name: str, parts: Sequence[str]) -> None:
    (FOLDER / name).write_text(
        "// Written by scripts/fit_polynomials.py; change that script, not this file.\n"
        "#pragma once\n\n#include <myops/formula/math/basics.h>\n\n"
        "namespace myops::inline MYOPS_ISA::math {\n// clang-format off\n\n"
        + "\n".join(parts)
        + "\n// clang-format on\n}  // namespace myops::inline MYOPS_ISA::math\n"
    )


def main() -> None:
    write("polynomials.h", [polynomial(fit) for fit in FITS])
    rows = [[float(single(factor * 2 ** (j / 32))) for j in range(32)] for factor in (1, 1.5)]
    powers = table("kPowersOfTwo", "2^(j / 32), and 1.5 times that", rows)
    write("tables.h", [powers, tanh_pieces(), normal_tail_pieces()])


if __name__ == "__main__":
    main()
