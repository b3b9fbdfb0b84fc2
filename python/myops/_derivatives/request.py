"""Which rows a call carries. A derivative is named by its columns, in order and with repeats."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from myops._torch import saved

Columns = tuple[int, ...]
Weight = Tensor | float
Sum = Sequence[tuple[Weight, Columns]]


class Term(NamedTuple):
    weight: int  # Its place among the weights, from 1; or 0 if it has none.
    columns: Columns


class Product(NamedTuple):
    """One term of Leibniz's rule, in which both factors are derivatives."""

    weight: int
    times: int
    left: int
    right: int


def _splits(columns: Columns) -> Iterator[tuple[int, Columns, Columns]]:
    """Each way to share the columns between two factors, with how often it occurs."""
    counts = Counter(columns)
    for taken in itertools.product(*(range(count + 1) for count in counts.values())):
        left = Counter(dict(zip(counts, taken, strict=True)))
        times = math.prod(map(math.comb, counts.values(), taken))
        yield times, tuple(left.elements()), tuple((counts - left).elements())


class Rows:
    """The value, then single derivatives from the lowest order up, and then sums of them."""

    def __init__(self, single: Sequence[Columns], sums: Sequence[tuple[Term, ...]]) -> None:
        self.terms = [*((Term(0, columns),) for columns in single), *sums]
        self.place = {columns: i for i, columns in enumerate(single)}
        self.order = max(len(term.columns) for row in self.terms for term in row)
        # As TaylorRows::read takes them, in csrc/formula/taylor.h.
        self.numbers = [
            number
            for row in self.terms[1:]
            for number in (len(row), *(n for w, own in row for n in (w, len(own), *own)))
        ]

    def __len__(self) -> int:
        return len(self.terms)

    @functools.cached_property
    def products(self) -> list[list[Product]]:
        return [
            [
                Product(weight, times, self.place[left], self.place[right])
                for weight, columns in row
                for times, left, right in _splits(columns)
                if left and right
            ]
            for row in self.terms
        ]


@functools.lru_cache(256)
def _rows_for(wanted: tuple[tuple[Term, ...], ...]) -> tuple[Rows, list[tuple[int, set[int]]]]:
    """A weight of -1 cannot be carried. For each sum it also gives a row, and the terms in that."""
    terms = [term for own in wanted for term in own]
    single: set[Columns] = {(), *(term.columns for term in terms if term.weight < 0)}
    single.update(left for term in terms for _, left, right in _splits(term.columns) if right)
    tops = [
        {i for i, t in enumerate(own) if t.columns[1:] and t.columns not in single}
        for own in wanted
    ]
    tops = [top if len(top) > 1 else set() for top in tops]
    for own, top in zip(wanted, tops, strict=True):
        single.update(term.columns for i, term in enumerate(own) if i not in top)
    sums = [tuple(own[i] for i in sorted(top)) for own, top in zip(wanted, tops, strict=True)]
    distinct = list(dict.fromkeys(filter(None, sums)))
    rows = Rows(sorted(single, key=lambda columns: (len(columns), columns)), distinct)
    places = [len(single) + distinct.index(own) if own else 0 for own in sums]
    return rows, list(zip(places, tops, strict=True))


def is_one(weight: Weight) -> bool:
    return not isinstance(weight, Tensor) and weight == 1


class Request:
    def __init__(self, wanted: Sequence[Sum]) -> None:
        self.wanted = wanted
        given = [weight for own in wanted for weight, _ in own]
        numbers = itertools.count(1)

        def term_of(weight: Weight, columns: Columns) -> Term:
            number = next(numbers)
            varies = isinstance(weight, Tensor) and weight.dim() > 0
            return Term(-1 if varies else 0 if is_one(weight) else number, columns)

        terms = tuple(tuple(itertools.starmap(term_of, own)) for own in wanted)
        self.rows, self._sums = _rows_for(terms)
        used = {term.weight for row in self.rows.terms for term in row}
        self.weights = [given[i] if i + 1 in used else 0.0 for i in range(max(used))]

    def reverse_passes(self) -> int:
        """About how many rows' work nested autograd does for each output."""
        asked = {
            columns[:i] for own in self.wanted for _, columns in own for i in range(len(columns))
        }
        return sum(2 ** len(columns) for columns in asked)

    def results(self, stacked: Tensor) -> list[Tensor]:
        rows, found = stacked.unbind(), []
        for own, (place, summed) in zip(self.wanted, self._sums, strict=True):
            parts = [
                (weight, rows[self.rows.place[columns]])
                for i, (weight, columns) in enumerate(own)
                if i not in summed
            ]
            total = weighted_sum(parts + [(1.0, rows[place])] * bool(summed), rows[0])
            found.append(
                total if saved.base_of(total) is None else total.clone()
            )  # It may be written.
        return found


def weighted_sum(parts: Sequence[tuple[Weight, Tensor]], like: Tensor) -> Tensor:
    """A weight with axes has those of the points."""
    total = None
    for weight, part in parts:
        if isinstance(weight, Tensor) and weight.dim():
            weight = weight.reshape(*weight.shape, *[1] * (part.dim() - weight.dim())).to(
                part.dtype
            )
        term = part if is_one(weight) else part * weight
        total = term if total is None else total + term
    return like.new_zeros(like.shape) if total is None else total
