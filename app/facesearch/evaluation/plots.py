"""Plotting of an evaluation report's curves as PNG files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from facesearch.evaluation.report import Report

# The first word of a method's name selects the colour, and the last word the style.
_COLOURS = {"brute": "black", "scan": "C2", "coarse": "C9", "pca": "C0", "truncated": "C1"}
_COLOURS |= {"boosted": "C4", "closed": "C4", "by": "C3", "distance": "C5"}
_LINE_STYLES = {"100": ":", "200": "-.", "500": "--", "scan": "--", "fine": ":"}


def draw_plots(report: Report, output_directory: Path) -> None:
    _plot_precision_recall(
        report, "Classifiers trained on the fly", output_directory / "precision-recall.png"
    )
    if report["joint"]:
        path = output_directory / "precision-recall-joint.png"
        _plot_precision_recall(report["joint"], "Classifiers trained jointly", path)
    with _create_plot(output_directory / "examples.png", "Examples", "Error (1 - mAP)") as axes:
        for method, errors in report["examples"]["error"].items():
            axes.plot(report["examples"]["counts"], errors, marker="o", label=method)
        axes.set(xticks=report["examples"]["counts"], ylim=(0, None))
    if pairs := report.get("pairs"):
        with _create_plot(
            output_directory / "roc.png", "False accept rate", "True accept rate"
        ) as axes:
            rates = pairs["roc"]["false_accept_rate"], pairs["roc"]["true_accept_rate"]
            axes.semilogx(*rates, label=f"accuracy {pairs['accuracy']:.2%}")


def _plot_precision_recall(protocol: dict[str, Any], title: str, path: Path) -> None:
    with _create_plot(path, "Recall", "Precision") as axes:
        for method in protocol["methods"]:
            name_parts, curve = method["name"].split("-"), method["curve"]
            colour, line_style = _COLOURS[name_parts[0]], _LINE_STYLES.get(name_parts[-1], "-")
            axes.plot(
                curve["recall"], curve["precision"], line_style, color=colour, label=method["name"]
            )
        axes.set(title=title, xlim=(0, None), ylim=(0, None))


@contextmanager
def _create_plot(path: Path, x_label: str, y_label: str) -> Iterator[Axes]:
    """Yield empty axes, and save the figure to `path` on exit."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    yield axes
    figure.legend(loc="outside right upper", fontsize="small", frameon=False)
    figure.savefig(path, dpi=100)
