"""A user's CEL expressions over one measured figure."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from dryrack.checks.findings import Finding, failed
from dryrack.checks.nccl.log_reader import NcclLog
from dryrack.errors import unknown

_FIGURES = {"busBandwidthGBps": "bus_mean", "algBandwidthGBps": "algorithm_mean"}
_OF_TRAINING = ("goodputRatio", "avgTFLOPsPerGPU", "avgStepTimeSec")
_LONGEST = 500
_HINT = "Compare the threshold with what this hardware can reach on this path."


def checked_thresholds(given: Mapping[str, str]) -> dict[str, str]:
    """With the keys in their proper letter case. Raises ValueError, which names the key."""
    thresholds = {}
    for spelled, expression in given.items():
        if spelled in _OF_TRAINING:
            raise ValueError(f"thresholds.{spelled}: dryrack has not built the training categories, which measure it")
        if not (key := next((key for key in _FIGURES if key.lower() == spelled.lower()), None)):
            raise ValueError(f"thresholds: {unknown('key', spelled, _FIGURES)}")
        try:
            _holds(expression, 1.0)
        except ValueError as error:
            raise ValueError(f"thresholds.{key}: {expression[:80]!r} {error}; write it like 'value >= 900'") from None
        thresholds[key] = expression
    return thresholds


def violations(thresholds: Mapping[str, str], log: NcclLog) -> Iterator[Finding]:
    """The figure is the highest of the means for each size."""
    for key, expression in thresholds.items():
        value = max((getattr(samples, _FIGURES[key]) for samples in log.samples.values()), default=0.0)
        try:
            if not _holds(expression, value):
                text = f'Threshold "{key}" violated: measured {value:.4f}, expression: {expression}'
                yield failed(text + " (SIMULATED)" * log.simulated, _HINT)
        except ValueError as error:
            yield failed(f'Threshold "{key}" {error}', "Correct the expression.")._replace(is_about_node=False)


def _holds(expression: str, value: float) -> bool:
    program = _compiled(expression)
    try:
        result = program.execute({"value": value})
    except Exception as error:  # the library raises whatever fits the fault
        raise ValueError(f"cannot be evaluated ({str(error).splitlines()[0][:160]})") from None
    if not isinstance(result, bool):
        raise ValueError("is neither true nor false")
    return result


@cache
def _compiled(expression: str) -> Any:
    import cel

    if len(expression) > _LONGEST:  # the parser is recursive
        raise ValueError(f"is longer than {_LONGEST} characters")
    try:
        return cel.compile(expression)
    except ValueError:
        raise ValueError("does not compile as CEL") from None
