"""Programs keep working, and stored data keeps opening. Never rewrite a file in tests/stored."""

import pytest
import torch

from checks import assert_near, needs_torchscript
from promises import SNAPSHOT, STORED, interface
from table import BY_NAME, Everything

# The stored model, which must not grow with the table.
STORED_ROWS = (
    "gaussian elu celu tanh add sine gabor snake swiglu geglu geglu_tanh squared_relu quick_gelu "
    "xielu dyt"
)


def test_the_interface_only_grows():
    released, current = set(SNAPSHOT.read_text().splitlines()), interface()
    assert released - current == set(), "these were removed or changed"
    assert current - released == set(), "record these with: python tests/python/promises.py"


def from_state_dict():
    model = Everything(rows=[BY_NAME[name] for name in STORED_ROWS.split()])
    model.load_state_dict(torch.load(STORED / "state_dict.pt"))
    return model


@pytest.mark.parametrize(
    "load",
    [
        from_state_dict,
        pytest.param(lambda: torch.jit.load(STORED / "torchscript.pt"), marks=needs_torchscript),
        lambda: torch.export.load(STORED / "exported.pt2").module(),
    ],
    ids=["state_dict", "torchscript", "exported"],
)
def test_stored_models_give_the_same_results(load):
    expected = torch.load(STORED / "expected.pt")
    assert_near(load()(expected["x"]), expected["y"])
