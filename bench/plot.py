"""`python -m bench.plot > docs/nccl-sweeps.svg` draws the published sweeps as dots and the model as lines."""

import math

from bench.calibration import RUNS

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c564b", "#7f7f7f")


def position(size: int, bandwidth: float) -> tuple[float, float]:
    return round(50 + (math.log2(size) - 20) * 40, 1), round(380 - bandwidth * 0.4, 1)


def main() -> None:
    print('<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 410" font-family="sans-serif" font-size="12">')
    print('<rect width="880" height="410" fill="white"/>')
    print('<text x="50" y="14">Bus bandwidth in GB/s: published (dots) and SIMULATED (lines)</text>')
    for level in range(0, 901, 150):
        y = position(1, level)[1]
        print(f'<path d="M50 {y}H570" stroke="#ddd"/><text x="44" y="{y + 4}" text-anchor="end">{level}</text>')
    for power, label in ((20, "1 MiB"), (24, "16 MiB"), (28, "256 MiB"), (33, "8 GiB")):
        print(f'<text x="{position(1 << power, 0)[0]}" y="398" text-anchor="middle">{label}</text>')
    for index, (run, colour) in enumerate(zip((run for run in RUNS if run.sweep[1:]), COLOURS, strict=True)):
        line = " ".join("{},{}".format(*position(size, run.modelled(size))) for size, _ in run.points())
        dots = "".join('<circle cx="{}" cy="{}" r="2.5"/>'.format(*position(*point)) for point in run.points())
        label = f'<text x="590" y="{40 + index * 20}">{run.title}, {run.collective}</text>'
        print(f'<g fill="{colour}"><polyline points="{line}" fill="none" stroke="{colour}"/>{dots}{label}</g>')
    print("</svg>")


if __name__ == "__main__":
    main()
