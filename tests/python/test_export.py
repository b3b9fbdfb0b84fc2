"""Exporters and tracers, each on one model that holds every operator."""

import pytest
import torch

import myops
from checks import assert_near, check_model, needs_torchscript
from table import Everything

ROWS = ({0: torch.export.Dim("rows")},)


@pytest.mark.parametrize("strict", [False, True])
def test_export_save_and_load(tmp_path, strict):
    model = Everything()
    program = torch.export.export(model, (torch.randn(4, 6),), dynamic_shapes=ROWS, strict=strict)
    torch.export.save(program, tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2")
    assert "myops.gaussian.Tensor" in loaded.graph_module.code
    x = torch.randn(7, 6)
    assert_near(loaded.module()(x), model.reference(x))


def test_a_decomposed_program_is_standard_and_trains():
    model = Everything()
    program = torch.export.export(model, (torch.randn(4, 6),), dynamic_shapes=ROWS)
    plain = program.run_decompositions(myops.decompositions())
    assert "ops.myops" not in plain.graph_module.code
    x = torch.randn(7, 6)
    torch.testing.assert_close(plain.module()(x), model(x))
    check_model(plain.module(), model, x)


def test_onnx(tmp_path):
    pytest.importorskip("onnxscript", reason="needs onnxscript")
    runtime = pytest.importorskip("onnxruntime", reason="needs ONNX Runtime")
    model = torch.nn.Sequential(Everything(), myops.nn.ELU(inplace=True)).eval()
    exported = torch.onnx.export(model, (torch.randn(4, 6),), dynamic_shapes=ROWS, verbose=False)
    assert {node.domain for node in exported.model_proto.graph.node} == {""}
    exported.save(tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    x = torch.randn(7, 6)
    (result,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert_near(torch.from_numpy(result), torch.nn.functional.elu(model[0].reference(x)))


def test_fx():
    model = Everything()
    check_model(torch.fx.symbolic_trace(model), model, torch.randn(7, 6))


@needs_torchscript
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("trace", [False, True])
def test_torchscript(trace):
    model, x = Everything().eval(), torch.randn(7, 6)
    captured = torch.jit.trace(model, torch.randn(4, 6)) if trace else torch.jit.script(model)
    for _ in range(3):  # TorchScript optimises after two runs.
        check_model(captured, model, x)
    assert_near(torch.jit.freeze(captured)(x), model.reference(x))
