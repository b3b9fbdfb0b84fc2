import os
import random
from pathlib import Path

import pytest
import torch

from myops import _C
from table import TABLE

os.environ.setdefault("MYOPS_CACHE_DIR", str(Path(__file__).parents[2] / "build" / "formulas"))

# Only test builds have the last two: the AVX-512 code on portable vectors, and a GPU's methods with
# the errors that NVIDIA's manual allows them.
CAPABILITIES = ["default", "avx2", "avx512", "portable16", "gpu_arithmetic"]
# Inductor compiles the whole catalogue, which would take longer than the rest of the slice.
OUT_OF_THE_SLICE = {"test_fullgraph_with_dynamic_shapes"}


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the exhaustive and huge tests")
    parser.addoption(
        "--cuda",
        choices=["slice", "rest", "all"],
        help="only the tests that need a GPU, the most telling first. The slice is test_cuda.py, "
        "and one case of each other test",
    )
    parser.addoption("--shard", default="0/1", help="I/N: of every N tests, only number I")


def _needs_a_gpu(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "cuda" in (parameters.get("device"), parameters.get("backend"))


def _most_telling_first(items, part):
    """Every test has one case, drawn at random, before any has two."""
    cases, rounds = {}, {}
    for item in filter(_needs_a_gpu, items):
        cases.setdefault((item.path.name, item.originalname), []).append(item)
    for (file, name), own in cases.items():
        random.Random(name).shuffle(own)
        numbered = enumerate(own, start=int(name in OUT_OF_THE_SLICE))
        rounds |= {item: -1 if file == "test_cuda.py" else i for i, item in numbered}
    chosen = [item for item in rounds if part in ("all", "rest" if rounds[item] > 0 else "slice")]
    return sorted(chosen, key=rounds.get)


@pytest.hookimpl(trylast=True)  # After -k and -m have chosen.
def pytest_collection_modifyitems(config, items):
    if part := config.getoption("--cuda"):
        items[:] = _most_telling_first(items, part)
    shard, shards = map(int, config.getoption("--shard").split("/"))
    items[:] = items[shard::shards]
    if not torch.cuda.is_available():  # Thousands of skips would hide the few that matter.
        config.hook.pytest_deselected(items=list(filter(_needs_a_gpu, items)))
        items[:] = [item for item in items if not _needs_a_gpu(item)]
    for item in items:
        if "full" in item.keywords and not config.getoption("--full"):
            item.add_marker(pytest.mark.skip(reason="exhaustive: run `make test-full`"))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    torch.set_num_threads(2)


@pytest.fixture(params=TABLE, ids=str)
def op(request):
    return request.param


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.param


@pytest.fixture(params=[*CAPABILITIES, "cuda"])
def backend(request):
    """A device, once for each set of kernels that it has."""
    if request.param == "cuda":
        yield "cuda"
        return
    before = _C.cpu_capability()
    try:
        _C.cap_cpu_capability(request.param)
    except ValueError:
        pytest.skip(f"this build has no {request.param} kernels")
    try:
        if _C.cpu_capability() != request.param:
            pytest.skip(f"this processor has no {request.param}")
        yield "cpu"
    finally:
        _C.cap_cpu_capability(before)
