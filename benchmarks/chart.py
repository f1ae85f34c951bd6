"""Draw docs/performance.svg from the first table in docs/performance.md. Needs matplotlib."""

import re
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
ROW = re.compile(r"^\| `([\w-]+)` \| [\d,]+ \| [\d,]+ \| ([\d.]+) \|", re.MULTILINE)


def main() -> None:
    ratios: dict[str, float] = {}
    for name, ratio in ROW.findall((DOCS / "performance.md").read_text()):
        ratios.setdefault(name, float(ratio))
    names = sorted(ratios, key=ratios.get)

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "leveret"})
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, [ratios[name] for name in names], color="#b5651d")
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.axvline(1, color="#444444", linestyle="--", linewidth=1)
    axes.set_xlabel("Messages a second, as a multiple of RabbitMQ's (dashed line)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
