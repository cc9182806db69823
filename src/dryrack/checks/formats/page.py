"""One HTML page that needs nothing else: no script, no font, no request."""

import math
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from dryrack.checks.nccl.verdict import size_text
from dryrack.checks.report import Report, Sweep

_WIDTH, _HEIGHT, _MAX_PLOTS = 300, 130, 24


def as_page(report: Report) -> str:
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(
        Path(__file__).with_name("page.html").read_text()
    )
    sweeps = sorted(
        (sweep for check in report.checks for sweep in check.sweeps),
        key=lambda sweep: _peak(sweep) / (sweep.floor or 1),
    )
    return template.render(
        report=report,
        racks=report.racks(),
        readings=report.readings(),
        unproven={node for check in report.checks for node in check.unproven},
        reasons={node.name: node.reason for node in report.failed_nodes},
        tested={node for check in report.checks for node in check.nodes},
        plots=[_plot(sweep) for sweep in sweeps[:_MAX_PLOTS]],
        more_plots=max(0, len(sweeps) - _MAX_PLOTS),
    )


def _peak(sweep: Sweep) -> float:
    return max(speed for _, speed in sweep.points)


def _plot(sweep: Sweep) -> dict[str, object]:
    """Sizes go on a logarithmic axis."""
    first, last = (math.log2(sweep.points[end][0]) for end in (0, -1))
    top = max(_peak(sweep), sweep.floor or 0, 0.01) * 1.1

    def height(speed: float) -> float:
        return round(_HEIGHT * (1 - speed / top), 1)

    return {
        "label": sweep.label,
        "points": [
            (round(_WIDTH * (math.log2(size) - first) / (last - first or 1), 1), height(speed))
            for size, speed in sweep.points
        ],
        "peak": _peak(sweep),
        "floor": sweep.floor,
        "floor_y": height(sweep.floor or 0),
        "sizes": [size_text(sweep.points[end][0]) for end in (0, -1)],
    }
