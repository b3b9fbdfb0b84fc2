"""Runs the benchmarks, prints their tables and writes them to a folder with a plot."""

import argparse
import functools
import os
import sys
from pathlib import Path

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would log each start and stop.
sys.path.append(str(Path(__file__).parents[1] / "tests/python"))  # For its tables.

import torch

import report
import suite_catalogue
import suite_detection
import suite_equations
import suite_evaluator
import suite_gaussian
import suite_inductor
import suite_kit
import suite_laplacian
import suite_layers
import suite_layouts
import suite_models
import suite_orders
import suite_peak
import suite_peers
import suite_price
import suite_rows
import suite_transformers
import suite_types
from timing import measure, settle_allocator

SUITES = {
    "gaussian": suite_gaussian.headline,
    "sizes": suite_gaussian.sizes,
    "derivatives": suite_gaussian.higher_derivatives,
    "orders": suite_orders.every_operator,
    "physics": suite_orders.physics_informed,
    "catalogue": suite_catalogue.every_operator,
    "built-ins": suite_catalogue.against_built_ins,
    "model": suite_catalogue.converted_model,
    "transformers": functools.partial(suite_transformers.training, False),
    "transformers-autocast": functools.partial(suite_transformers.training, True),
    "generate": suite_transformers.generation,
    "ways-in": suite_models.ways_in,
    "first-call": suite_models.first_call,
    "zoo": suite_models.well_known,
    "detection": suite_detection.cases,
    "kit": suite_kit.cases,
    "evaluator": suite_evaluator.against_compiled,
    "published": suite_evaluator.published,
    "price": suite_price.cases,
    "layouts": suite_layouts.cases,
    "bfloat16": functools.partial(suite_types.against_float32, torch.bfloat16),
    "float16": functools.partial(suite_types.against_float32, torch.float16),
    "bandwidth": suite_types.bandwidth,
    "peers": suite_peers.tuned,
    "awkward": suite_peers.awkward,
    "norms": suite_rows.norms,
    "rows": functools.partial(suite_rows.defined, True),
    "rows-evaluator": functools.partial(suite_rows.defined, False),
    "activated-linear": suite_layers.activated_linear,
    "packed": suite_layers.packed,
    "anti-aliased": suite_layers.anti_aliased,
    "vocoder": suite_layers.vocoder,
    "laplacian": suite_laplacian.cases,
    "equations": suite_equations.cases,
    "deepxde": suite_equations.in_deepxde,
    "peak": suite_peak.cases,
    "inductor": suite_inductor.cases,
    "compiled-models": suite_inductor.models,
}


def check_inductor_vectorises() -> None:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not pick_vec_isa():
        raise SystemExit("torch.compile would emit scalar code here, so its ratios would mislead.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"default: all of {', '.join(SUITES)}")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each case")
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    parser.add_argument("--out", type=Path, default=Path("out/bench"))
    parser.add_argument("--no-plot", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}; choose from {', '.join(SUITES)}")

    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    if options.device.type == "cpu":
        check_inductor_vectorises()
    settle_allocator()
    options.out.mkdir(parents=True, exist_ok=True)
    machine = report.describe_machine(options.device)
    print(machine)
    for name in options.suites or SUITES:
        cases = (case for case in SUITES[name](options.device) if options.only in case.name)
        results = [measure(case, options.device, options.seconds) for case in cases]
        if not results:
            continue
        text = report.table(results)
        if name in ("catalogue", "orders", "published", "bfloat16", "float16"):
            text += f"\n\n{report.mean_against_the_faster_peer(results)}"
        if targets := suite_rows.MEAN_TARGETS.get(name):
            text += f"\n\n{report.means_against_each_peer(results, targets)}"
        print(f"\n## {name}\n\n{text}", flush=True)
        (options.out / f"{name}.md").write_text(f"{machine}\n\n{text}\n")
        if name == "sizes" and not (options.no_plot or options.only):
            report.plot_sizes(results, machine, options.out / "sizes.png")
            print(f"\nThe plot is {options.out / 'sizes.png'}")


if __name__ == "__main__":
    main()
