"""A traced formula: a list of C++ expressions, each made only of our own text and of numbers."""

import math
from dataclasses import dataclass, field

MAX_OPERATIONS = 200

# A product of powers of steps, with a coefficient.
Monomial = tuple[float, dict["Step", int]]


class FormulaError(ValueError):
    """A function that myops.define cannot turn into an operator."""


@dataclass(eq=False)
class Step:
    name: str
    expression: str
    operands: tuple["Step", ...] = ()
    is_condition: bool = False
    product: Monomial | None = None

    def __str__(self) -> str:
        return self.name


Operand = Step | float


def _spell(operand: Operand) -> str:
    if isinstance(operand, Step):
        return operand.name
    if math.isfinite(operand):
        return f"({operand!r})"
    name = "kNaN" if math.isnan(operand) else "kInfinity"
    return f"({'-' * (operand < 0)}myops::math::{name})"


def monomial(operand: Operand) -> Monomial:
    if isinstance(operand, Step):
        return operand.product or (1.0, {operand: 1})
    return operand, {}


@dataclass
class Graph:
    steps: dict[str, Step] = field(default_factory=dict)

    def add(self, pattern: str, *operands: Operand, is_condition: bool = False) -> Step:
        """Equal expressions share a step."""
        expression = pattern.format(*map(_spell, operands))
        if expression not in self.steps:
            if len(self.steps) == MAX_OPERATIONS:
                raise FormulaError(
                    f"a formula may have at most {MAX_OPERATIONS} operations. Split it into several"
                )
            read = tuple(operand for operand in operands if isinstance(operand, Step))
            self.steps[expression] = Step(f"v{len(self.steps)}", expression, read, is_condition)
        return self.steps[expression]

    def multiply(self, a: Operand, b: Operand, power: int = 1) -> Step:
        """a * b, or a / b with a `power` of -1."""
        pattern = "{} / {}" if power < 0 else "square({})" if a is b else "{} * {}"
        step = self.add(pattern, a, b)
        (first, factors), (second, others) = monomial(a), monomial(b)
        if second != 0:
            merged = {s: factors.get(s, 0) + power * others.get(s, 0) for s in factors | others}
            step.product = (first / second if power < 0 else first * second, merged)
        return step

    def leading_to(self, result: Step) -> list[Step]:
        needed = {result}
        for step in reversed(self.steps.values()):
            if step in needed:
                needed.update(step.operands)
        return [step for step in self.steps.values() if step in needed]
