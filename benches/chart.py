"""Draw the README's chart from `results.json`."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

SYSTEMS = {
    "DataFusion scan": ("DataFusion scan", "#b8bcc2"),
    "Lance": ("Lance (a copy)", "#e0a458"),
    "DuckDB ART": ("DuckDB ART (a copy)", "#7fb8a4"),
    "library": ("datafusion-index (in place)", "#2457a7"),
    "shell": ("the dfindex shell", "#7d9fd6"),
    "wheel": ("from Python", "#b5c8ea"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    lookups = json.loads(args.results.read_text()).get("lookups")
    if not lookups:
        return

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lookups"})
    figure, axes = plt.subplots(figsize=(10, 3.4), layout="constrained")
    for number, (system, (label, colour)) in enumerate(SYSTEMS.items()):
        times = [row[system] for row in lookups.values()]
        bars = axes.bar(
            [place + (number - 2.5) * 0.15 for place in range(len(times))], times, 0.14, label=label, color=colour
        )
        axes.bar_label(bars, [f"{time:.0f}" if time >= 10 else f"{time:.2g}" for time in times], fontsize=7)
    axes.set_xticks(range(len(lookups)), list(lookups))
    axes.set(yscale="log", ylabel="median ms, log scale", ylim=(0.02, 2000))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=6, frameon=False, fontsize=9)
    figure.savefig(args.picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
