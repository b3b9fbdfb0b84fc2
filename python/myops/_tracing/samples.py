"""What each tensor in a traced function stands for.

The function runs on small real tensors, so shapes, types and aliasing are PyTorch's own.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from myops._tracing.errors import Place, refusal
from myops._tracing.graph import Graph, Node
from myops._tracing.rows import Extent


@dataclass(eq=False)
class Memory:
    """A storage. Its views share it."""

    node: Node
    # For each of its elements, which of the inputs' elements it is computed from. None if all are
    # the same, as with a parameter or a constant.
    positions: Tensor | None = None
    extent: Extent = field(default_factory=Extent)
    mask: Node | None = None  # It holds only the elements where this is true, as x[x > 0] does.
    is_sum: bool = False  # A backward has summed it over all elements.
    version: int = 0


@dataclass(eq=False)
class Variable:
    """A tensor and its views, as autograd sees them. `detach` makes another on the same Memory."""

    memory: Memory
    node: Node
    version: int = 0
    place: Place | None = None

    def current(self) -> Node:
        """A write that autograd did not see changes the value, and not where the gradient goes."""
        if self.version != self.memory.version:
            has_gradient = self.node.detach() is not self.node
            routes = [(self.node, self.node.graph.step("incoming"))] if has_gradient else []
            self.node, self.version = self.memory.node.with_gradients(routes), self.memory.version
        return self.node


def _storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _laid_out_as(tensor: Tensor, flat: Tensor) -> Tensor:
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class Samples:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.tensors: dict[int, Tensor] = {}  # Keeps every id and address in use.
        self._variables: dict[int, Variable] = {}
        self._memories: dict[int, Memory] = {}
        self._made_here: dict[int, Tensor] = {}

    def is_traced(self, tensor: Tensor) -> bool:
        return tensor.layout == torch.strided and _storage_of(tensor) in self._memories

    def is_made_here(self, tensor: Tensor) -> bool:
        return _storage_of(tensor) in self._made_here

    def note_constant(self, tensor: Tensor) -> None:
        self._made_here[_storage_of(tensor)] = tensor

    def bind(self, tensor: Tensor, variable: Variable) -> None:
        self.tensors[id(tensor)] = tensor
        self._variables[id(tensor)] = variable
        self._memories[_storage_of(tensor)] = variable.memory

    def add(
        self,
        tensor: Tensor,
        node: Node,
        positions: Tensor | None = None,
        extent: Extent | None = None,
    ) -> Variable:
        """A tensor with memory of its own. `positions` has its shape."""
        variable = Variable(Memory(node, extent=extent or Extent()), node, place=self.graph.place)
        self.bind(tensor, variable)
        self.set_positions(tensor, positions)
        return variable

    def variable_of(self, tensor: Tensor) -> Variable:
        if id(tensor) not in self._variables:
            if self.is_traced(tensor):
                self.bind(tensor, self.detached(self._memories[_storage_of(tensor)]))
            else:
                return Variable(Memory(node := self._constant(tensor)), node)
        return self._variables[id(tensor)]

    def detached(self, memory: Memory) -> Variable:
        return Variable(memory, memory.node.detach(), memory.version, self.graph.place)

    def positions_of(self, tensor: Tensor) -> Tensor | None:
        positions = self.variable_of(tensor).memory.positions
        return None if positions is None else _laid_out_as(tensor, positions)

    def extent_of(self, tensor: Tensor) -> Extent:
        return self.variable_of(tensor).memory.extent

    def set_positions(self, tensor: Tensor, positions: Tensor | None) -> None:
        flat = None
        if positions is not None:
            flat = torch.zeros(
                tensor.untyped_storage().nbytes() // tensor.itemsize, dtype=torch.int
            )
            _laid_out_as(tensor, flat).copy_(positions)
        self.variable_of(tensor).memory.positions = flat

    def _constant(self, tensor: Tensor) -> Node:
        if tensor.is_complex():
            raise refusal("it uses a complex number", "A formula takes real numbers")
        is_one_number = tensor.numel() == 1 or (
            tensor.numel() > 0
            and self.is_made_here(tensor)
            and bool(torch.isclose(tensor, tensor.flatten()[0], 0, 0, equal_nan=True).all())
        )
        if not is_one_number:
            raise refusal(
                f"it uses a captured tensor of shape {list(tensor.shape)}",
                "Write a number, or pass it as an argument",
            )
        node = self.graph.node(tensor.flatten()[0].item())
        return node.as_condition() if tensor.dtype == torch.bool else node
