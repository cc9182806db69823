"""Finds the bad nodes in three rounds of parallel jobs, whatever their number.

Every node runs alone, which tests its NVLink, and in a pair over its NICs. Pairs come first, since each that passes
proves two nodes. In the next two rounds each node that is not yet proven gets a proven partner, and every node that
has nothing else to do runs alone. A node is blamed only by comparison with one that did better.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from dryrack.checks.certify.outcomes import Outcome, Scoreboard
from dryrack.checks.certify.trials import ALONE, PAIR, Cohort, Trial
from dryrack.checks.findings import Finding

ROUNDS = 3
# A pair that is merely slow counts against one node only if the other did clearly better elsewhere.
_CLEARLY_SLOWER = 0.95


class Blame(NamedTuple):
    finding: Finding
    is_for_speed: bool = False


def named_by_evidence(board: Scoreboard) -> Iterator[Blame]:
    for outcome in board.outcomes:
        yield from (Blame(one) for one in board.problems(outcome) if one.node and one.status == "fail")


def failed_alone(board: Scoreboard) -> Iterator[Blame]:
    alone = [outcome for outcome in board.outcomes if len(outcome.trial.nodes) == 1]
    healthy = {outcome.trial.nodes for outcome in alone if not board.problems(outcome)}
    for outcome in alone:
        if (failure := board.failure(outcome)) and failure.is_about_node and healthy - {outcome.trial.nodes}:
            finding = failure._replace(text=f"alone: {failure.text}", node=outcome.trial.nodes[0])
            yield Blame(finding, board.is_only_slow(outcome))


class Isolation:
    def __init__(self, cohort: Cohort, *, has_floors: bool, uses_pairs: bool) -> None:
        self._cohort, self._has_floors, self._uses_pairs = cohort, has_floors, uses_pairs
        self.rounds = 0
        self._assess([])

    def next_round(self) -> list[Trial]:
        """Empty once there is nothing more to learn."""
        if self.rounds == ROUNDS:
            return []
        pairs = self._pairs() if self._uses_pairs else []
        paired = {node for pair in pairs for node in pair}
        alone = [node for node in self._cohort.nodes if node not in paired and self._awaits_alone(node)]
        return [*(Trial(PAIR, pair) for pair in pairs), *(Trial(ALONE, (node,)) for node in alone)]

    def record(self, outcomes: list[Outcome]) -> None:
        self.rounds += 1
        for outcome in outcomes:
            outcome.round = self.rounds
        self._assess([*self.board.outcomes, *outcomes])

    def is_cleared(self, node: str) -> bool:
        alone = self._alone.get(node)
        passed_alone = self._cohort.gpus == 1 or (alone is not None and not self.board.problems(alone))
        return passed_alone and (node in self._proven or not self._uses_pairs) and node not in self.blamed

    def best_outcomes(self, node: str) -> list[Outcome]:
        """Its run alone, and its fastest pair."""
        return [*([self._alone[node]] if node in self._alone else []), *sorted(self._in_pairs[node], key=_peak)[-1:]]

    def _assess(self, outcomes: list[Outcome]) -> None:
        self.board = Scoreboard(self._cohort, outcomes, has_floors=self._has_floors)
        self._alone = {one.trial.nodes[0]: one for one in outcomes if one.trial.workload is ALONE}
        self._in_pairs: defaultdict[str, list[Outcome]] = defaultdict(list)
        self._proven: dict[str, float] = {}  # with the best figure of a pair that passed
        for outcome in (one for one in outcomes if one.trial.workload is PAIR):
            for node in outcome.trial.nodes:
                self._in_pairs[node].append(outcome)
                if not self.board.problems(outcome):
                    self._proven[node] = max(outcome.peak, self._proven.get(node, 0))
        direct = {one.finding.node: one for one in (*named_by_evidence(self.board), *failed_alone(self.board))}
        self._proven = {node: peak for node, peak in self._proven.items() if node not in direct}
        self.blamed = {one.finding.node: one for one in self._failed_with_proven_partner()} | direct

    def _failed_with_proven_partner(self) -> Iterator[Blame]:
        for node in (node for node in self._cohort.nodes if node not in self._proven):
            for outcome in self._in_pairs[node]:
                [partner] = set(outcome.trial.nodes) - {node}
                failure, is_slow = self.board.failure(outcome), self.board.is_only_slow(outcome)
                if not failure or not failure.is_about_node or partner not in self._proven:
                    continue
                if not is_slow or outcome.peak < _CLEARLY_SLOWER * self._proven[partner]:
                    text = f"with {partner}, which passed with another node: {failure.text}"
                    yield Blame(failure._replace(text=text, node=node), is_slow)

    def _awaits_alone(self, node: str) -> bool:
        return self._cohort.gpus > 1 and node not in self._alone

    def _pairs(self) -> list[tuple[str, str]]:
        """The last round is the last chance to run alone, so only those who have done so may pair up in it."""
        is_last = self.rounds == ROUNDS - 1
        free = [node for node in self._cohort.nodes if node not in self.blamed]
        free = [node for node in free if not (is_last and self._awaits_alone(node))]
        waiting = sorted((node for node in free if node not in self._proven), key=self._awaits_alone)
        partners = sorted((node for node in free if node in self._proven), key=self._proven.__getitem__, reverse=True)
        pairs, cliques = [], self._cohort.cliques
        while waiting:
            node = waiting.pop(0)
            tried = {other for outcome in self._in_pairs[node] for other in outcome.trial.nodes}
            pool = partners if self._proven else waiting
            # A neighbour, so that a fault between racks is not laid on this node.
            if candidates := [other for other in pool if other not in tried]:
                pool.remove(partner := min(candidates, key=lambda other: cliques[other] != cliques[node]))
                pairs.append((node, partner))
        return pairs


def _peak(outcome: Outcome) -> float:
    return outcome.peak
