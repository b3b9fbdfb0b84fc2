import re
import subprocess
import sys

import pytest
import torch

from callers import ROOT, run

Image = pytest.importorskip("PIL.Image", reason="the examples need Pillow")
fit_image = pytest.importorskip("fit_image", reason="the examples need requirements/demo.txt")
numpy = pytest.importorskip("numpy")

LEVELS = numpy.array([[0, 51, 102], [153, 204, 255]], dtype=numpy.uint8)


def rotated():
    image = Image.fromarray(LEVELS).transpose(Image.Transpose.ROTATE_90)
    image.getexif()[0x0112] = 6  # As a phone held upright saves it.
    return image


def half_transparent():
    image = Image.new("RGBA", (3, 2), "black")
    image.putalpha(Image.fromarray(255 - LEVELS))
    return image


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("grey.png", lambda: Image.fromarray(LEVELS)),
        ("palette.gif", lambda: Image.fromarray(LEVELS).convert("P")),
        ("16 bits.png", lambda: Image.fromarray(LEVELS.astype(numpy.uint16) * 257)),
        ("float.tiff", lambda: Image.fromarray(LEVELS.astype(numpy.float32) / 255)),
        ("cmyk.tiff", lambda: Image.fromarray(LEVELS).convert("CMYK")),
        ("rgba.png", half_transparent),
        ("rotated.png", rotated),
    ],
)
def test_pictures_as_people_save_them(tmp_path, name, make):
    image = make()
    image.save(tmp_path / name, exif=image.getexif())
    expected = torch.from_numpy(LEVELS / 255).float()[..., None].expand(2, 3, 3)
    torch.testing.assert_close(fit_image.read_picture(tmp_path / name), expected)


def test_a_pixel_that_is_not_finite_spoils_only_itself(tmp_path):
    Image.fromarray(numpy.array([[numpy.nan, 0.2, numpy.inf]], dtype="f")).save(tmp_path / "a.tiff")
    assert fit_image.read_picture(tmp_path / "a.tiff")[0, :, 0].tolist() == pytest.approx(
        [0, 0.2, 1]
    )


@pytest.mark.parametrize("name", ["fit", "fit.what", "fit.psd", ".", "file/fit.png"])
def test_a_bad_out_is_refused_before_training(tmp_path, monkeypatch, name):
    (tmp_path / "file").touch()
    monkeypatch.setattr(sys, "argv", ["fit_image", "--out", str(tmp_path / name)])
    monkeypatch.delattr(fit_image, "Fit")
    with pytest.raises(SystemExit, match="Cannot write"):
        fit_image.main()
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_stage_prints_one_line_and_its_log_only_if_it_fails(tmp_path):
    for status, log in ((0, ""), (3, "noise\n")):
        command = [ROOT / "scripts/stage", "Working", "sh", "-c", f"echo noise; exit {status}"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stderr, done.stdout.count("\n")) == (status, log, 1)


def test_a_file_that_is_no_image_gets_one_line():
    command = [sys.executable, fit_image.__file__, __file__]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.fullmatch(r"Cannot read .* as an image: .*\n", done.stderr)


def test_the_gaussian_network_fits_better_than_relu(tmp_path):
    printed = run(sys.executable, fit_image.__file__, "--steps", 100, "--out", tmp_path / "fit.png")
    gaussian, relu = map(float, re.findall(r"PSNR (\S+) dB", printed))
    assert gaussian > relu + 1
    assert Image.open(tmp_path / "fit.png").width > 1500


def test_the_physics_informed_network_finds_the_solution(tmp_path):
    script = ROOT / "examples/solve_poisson.py"
    printed = run(sys.executable, script, "--steps", 150, "--out", tmp_path / "error.png")
    assert float(re.findall(r"Largest error: (\S+)", printed)[0]) < 1e-2
    assert (tmp_path / "error.png").exists()


def test_the_plate_bends_as_the_series_says(tmp_path):
    script = ROOT / "examples/solve_plate.py"
    printed = run(sys.executable, script, "--steps", 300, "--out", tmp_path / "plate.png")
    centre = float(re.findall(r"centre: (\d+\.\d+)", printed)[0])
    assert centre == pytest.approx(0.00126532, rel=0.02)
    assert (tmp_path / "plate.png").exists()


@pytest.mark.full
def test_fine_tuning_gives_the_same_losses_in_less_memory():
    printed = run(sys.executable, ROOT / "examples/finetune.py", "--steps", 3, "--tokens", 128)
    rows = re.findall(r"losses (.*?) +kept (\d+) MiB +peak (\d+)", printed)
    losses = [list(map(float, row[0].split())) for row in rows]
    assert [len(each) for each in losses] == [3] * 4
    assert losses[1::2] == [pytest.approx(each, abs=2e-3) for each in losses[::2]]
    assert int(rows[1][1]) < 0.8 * int(rows[0][1])
    assert int(rows[3][2]) <= int(rows[2][2])
