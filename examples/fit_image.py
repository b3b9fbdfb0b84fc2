"""Fits a photograph with a Gaussian coordinate network, and with a ReLU network beside it.

The default photograph, Chelsea the cat, is by Stefan van der Walt, who gave it the CC0 licence.
"""

import argparse
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from pillow_heif import register_heif_opener
from torch import Tensor, nn
from tqdm import trange

import myops

SIGMA = 0.1
WIDTH = 128
BATCH = 4096
LONGEST_SIDE = 256
SHOWN_SIDE = 512


class EagerGaussian(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.exp(-(x**2) / (2 * SIGMA**2))


def read_picture(path: Path) -> Tensor:
    """The picture upright, on white, and small enough to fit: [height, width, 3] in [0, 1]."""
    register_heif_opener()
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        levels = np.asarray(image, dtype=np.float32)
        white = levels[np.isfinite(levels)].max(initial=1 if image.mode == "F" else 65535)
        levels = np.nan_to_num(levels, nan=0, posinf=white, neginf=0)
        image = Image.fromarray((levels.clip(0) * (255 / white)).round().astype(np.uint8))
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.LANCZOS)
    return torch.from_numpy(np.array(image.convert("RGB"))) / 255


class Fit:
    """A network that learns each pixel's colour from its position."""

    def __init__(self, activation: Callable[[], nn.Module], picture: Tensor) -> None:
        torch.manual_seed(0)
        self.picture = picture
        rows, columns = (torch.arange(n) - (n - 1) / 2 for n in picture.shape[:2])
        self.positions = torch.cartesian_prod(rows, columns) / (max(picture.shape[:2]) / 2)
        layers = [nn.Linear(inputs, WIDTH) for inputs in (2, WIDTH, WIDTH)]
        hidden = [module for layer in layers for module in (layer, activation())]
        self.network = nn.Sequential(*hidden, nn.Linear(WIDTH, 3))
        self.optimiser = torch.optim.Adam(self.network.parameters(), 3e-3, fused=True)

    def step(self) -> None:
        chosen = torch.randint(len(self.positions), [BATCH])
        colours = self.network(self.positions[chosen])
        self.optimiser.zero_grad()
        nn.functional.mse_loss(colours, self.picture.view(-1, 3)[chosen]).backward()
        self.optimiser.step()

    def train(self, steps: int, label: str) -> Tensor:
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimiser, steps)
        for _ in trange(steps, desc=label):
            self.step()
            schedule.step()
        with torch.no_grad():
            return self.network(self.positions).view_as(self.picture).clamp(0, 1)


def step_times(fits: list[Fit], rounds: int = 30) -> list[float]:
    """Each fit's median step in milliseconds, taken in turn."""
    times: list[list[float]] = [[] for _ in fits]
    for _ in range(rounds):
        for fit, own in zip(fits, times, strict=True):
            start = time.perf_counter()
            fit.step()
            own.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def psnr(fitted: Tensor, picture: Tensor) -> float:
    return -10 * math.log10(max(nn.functional.mse_loss(fitted, picture).item(), 1e-12))


def draw(panels: dict[str, Tensor]) -> Image.Image:
    sheet = None
    for place, (label, pixels) in enumerate(panels.items()):
        panel = Image.fromarray((pixels * 255).round().byte().numpy())
        scale = SHOWN_SIDE // max(panel.size)
        panel = panel.resize((panel.width * scale, panel.height * scale), Image.Resampling.NEAREST)
        pitch = max(panel.width, 280) + 8
        sheet = sheet or Image.new("RGB", (pitch * len(panels) - 8, panel.height + 32), "white")
        sheet.paste(panel, (place * pitch, 32))
        ImageDraw.Draw(sheet).text((place * pitch + 4, 5), label, "black", font_size=20)
    return sheet


def check_writable(path: Path) -> None:
    """Saves a pixel in that format beside it, so that no fit is lost to a bad name."""
    if path.is_dir():
        raise IsADirectoryError("it is a folder")
    if not path.suffix:
        raise ValueError("its name needs an extension, such as .png")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        path.open("ab").close()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        Image.new("RGB", (1, 1)).save(Path(folder, path.name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).with_name("chelsea.jpg")
    parser.add_argument("image", nargs="?", type=Path, default=default)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--out", type=Path, default=Path("out/fit.png"))
    options = parser.parse_args()
    try:
        picture = read_picture(options.image.expanduser())
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SystemExit(f"Cannot read {options.image} as an image: {error}") from None
    options.out = options.out.expanduser()
    try:
        check_writable(options.out)
    except (OSError, ValueError, KeyError) as error:  # KeyError: a format that Pillow only reads.
        raise SystemExit(f"Cannot write {options.out}: {error}") from None
    if options.image == default:
        print("Photograph: Chelsea the cat, by Stefan van der Walt (CC0)")
    print(f"Fitting {picture.shape[1]}x{picture.shape[0]} pixels")

    def gaussian() -> nn.Module:
        return myops.nn.Gaussian(sigma=SIGMA)

    panels = {"Original": picture}
    for name, activation in (("Gaussian", gaussian), ("ReLU", nn.ReLU)):
        fitted = Fit(activation, picture).train(options.steps, name)
        panels[f"{name}: PSNR {psnr(fitted, picture):.1f} dB"] = fitted
    draw(panels).save(options.out)

    ours, eager, relu = step_times([Fit(a, picture) for a in (gaussian, EagerGaussian, nn.ReLU)])
    print(*list(panels)[1:], sep="\n")
    print(f"One step: {ours:.1f} ms with myops, {eager:.1f} ms eager, {relu:.1f} ms with ReLU")
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
