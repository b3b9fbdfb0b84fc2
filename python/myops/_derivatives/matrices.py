"""Products of two carried matrices, and the inverse and the determinant of one."""

from collections.abc import Callable

import torch
from torch import Tensor

from myops._derivatives.request import Request, weighted_sum

Multiply = Callable[[Tensor, Tensor], Tensor]


def _of_derivatives(request: Request, left: Tensor, right: Tensor, multiply: Multiply) -> Tensor:
    """Leibniz's rule, without the terms in which one factor is a value."""
    lefts, rights = left.unbind(), right.unbind()
    found: list[Tensor | None] = []
    for products in request.rows.products:
        if not products:
            found.append(None)
            continue
        weights = [p.times * (request.weights[p.weight - 1] if p.weight else 1) for p in products]
        scaled = [
            weighted_sum([(w, lefts[p.left])], left) for w, p in zip(weights, products, strict=True)
        ]
        found.append(
            multiply(torch.stack(scaled), torch.stack([rights[p.right] for p in products])).sum(0)
        )
    zeros = torch.zeros_like(found[-1] if found[-1] is not None else multiply(lefts[0], rights[0]))
    return torch.stack([zeros if row is None else row for row in found])


def product(request: Request, left: Tensor, right: Tensor) -> Tensor:
    rows = left @ right[0]
    rows[1:] += left[0] @ right[1:]
    return (
        rows + _of_derivatives(request, left, right, torch.matmul)
        if request.rows.order > 1
        else rows
    )


def _change(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The value's inverse X, and E, where the matrix is X⁻¹(I - E). E's own value is 0."""
    inverse = torch.linalg.inv_ex(rows[0]).inverse
    return inverse, torch.cat([torch.zeros_like(rows[:1]), -inverse @ rows[1:]])


def inverse(request: Request, rows: Tensor) -> Tensor:
    """(I + E + E² + ...) X. The powers beyond the rows' order are 0."""
    first, change = _change(rows)
    total = change
    for _ in range(1, request.rows.order):
        total = change + _of_derivatives(request, change, total, torch.matmul)
    return torch.cat([first[None], total[1:] @ first])


def solution(request: Request, matrix: Tensor, right: Tensor, carries_matrix: bool) -> Tensor:
    """`matrix` is rows if it carries any. Its value is factored, and never inverted."""
    value = matrix[0] if carries_matrix else matrix

    def solve(rows: Tensor) -> Tensor:
        solved: Tensor = torch.linalg.solve_ex(value[None], rows).result
        return solved

    found = solve(right)
    if carries_matrix:
        first = torch.cat([found[:1], solve(right[1:] - matrix[1:] @ found[0])])
        found = first
        for _ in range(1, request.rows.order):  # Each round makes one more order right.
            found = first - solve(_of_derivatives(request, matrix, found, torch.matmul))
    return found


def log_determinant(request: Request, rows: Tensor) -> Tensor:
    """The derivatives are those of -trace(E + E²/2 + E³/3 + ...)."""
    _, change = _change(rows)
    total, power = change.diagonal(0, -2, -1).sum(-1), change
    for k in range(2, request.rows.order + 1):
        total = (
            total
            + _of_derivatives(request, power, change, lambda a, b: (a * b.mT).sum((-2, -1))) / k
        )
        if k < request.rows.order:
            power = _of_derivatives(request, power, change, torch.matmul)
    return torch.cat([torch.linalg.slogdet(rows[0]).logabsdet[None], -total[1:]])
