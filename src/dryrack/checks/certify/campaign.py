"""One category on one cohort: the requested groups, then isolation. It is given the means to run jobs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from dryrack.checks.certify.isolation import Isolation
from dryrack.checks.certify.outcomes import Outcome, Scoreboard
from dryrack.checks.certify.trials import Cohort, Trial, Workload

# Runs trials that share no node, side by side.
RunBatch = Callable[[list[Trial]], Awaitable[list[Outcome]]]


@dataclass(frozen=True)
class Campaign:
    cohort: Cohort
    requested: Scoreboard
    isolation: Isolation | None


async def run_requested(
    cohort: Cohort, workload: Workload, batches: list[list[tuple[str, ...]]], run: RunBatch
) -> Scoreboard:
    outcomes = [outcome for batch in batches for outcome in await run([Trial(workload, group) for group in batch])]
    return Scoreboard(cohort, outcomes, has_floors=not workload.thresholds)


def isolation_settings(cohort: Cohort, requested: Scoreboard) -> dict[str, bool] | None:
    """None where more jobs could tell nothing: single nodes ran already, or no job got as far as a result."""
    groups = [outcome for outcome in requested.outcomes if len(outcome.trial.nodes) > 1]
    if not any(one.peak or ((failure := requested.failure(one)) and failure.is_about_node) for one in groups):
        return None
    # Where the user's thresholds were met, they outrank the data sheet.
    has_floors = not groups[0].trial.workload.thresholds or all(map(requested.problems, groups))
    return {
        "has_floors": has_floors,
        "uses_pairs": cohort.has_rdma or any(one.trial.uses_network(cohort) for one in groups),
    }


async def isolate(isolation: Isolation, run: RunBatch) -> Isolation:
    while trials := isolation.next_round():
        isolation.record(await run(trials))
    return isolation
