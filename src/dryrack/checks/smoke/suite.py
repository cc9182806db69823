"""Runs the checks bottom-up. A node that fails one layer is left out of those above, so that it is blamed once."""

import time
from contextlib import suppress

from dryrack.checks.findings import Concluded, conclude, skipped, unsure
from dryrack.checks.fleet import survey
from dryrack.checks.report import NOT_ASKED_FOR, CheckResult, Observer, Report, summarise
from dryrack.checks.smoke.check import Check, Situation
from dryrack.checks.smoke.compute_domain import COMPUTE_DOMAIN
from dryrack.checks.smoke.cuda import CUDA
from dryrack.checks.smoke.dra import DRA
from dryrack.checks.smoke.gang import GANG
from dryrack.checks.smoke.inventory import INVENTORY
from dryrack.checks.smoke.mig import MIG
from dryrack.checks.smoke.nccl import NCCL
from dryrack.checks.smoke.options import SmokeOptions
from dryrack.checks.workspace import Workspace
from dryrack.errors import InputError, choose
from dryrack.kube.client import ApiError, Client
from dryrack.kube.objects import Obj

CHECKS = (INVENTORY, CUDA, NCCL, MIG, DRA, GANG, COMPUTE_DOMAIN)
_FOUNDATIONS = ("inventory", "cuda")


def chosen_checks(options: SmokeOptions) -> list[Check]:
    names = [check.name for check in CHECKS]
    only, skip = ({choose("check", name, names) for name in given or ()} for given in (options.only, options.skip))
    if not (chosen := [check for check in CHECKS if check.name in (only or names) and check.name not in skip]):
        raise InputError("--only and --skip leave no check to run")
    return chosen


async def run_smoke(client: Client, options: SmokeOptions, observe: Observer = lambda name, result: None) -> Report:
    chosen, results = chosen_checks(options), []
    workspace = Workspace(client, options.namespace, "smoke")
    await workspace.remove_leftovers()
    everyone = await survey(client, options.node_selector)
    sample = [node.name for node in everyone[: options.max_nodes]]
    condemned: set[str] = set()
    async with workspace:
        for check in CHECKS:
            began, result = time.monotonic(), conclude([skipped(NOT_ASKED_FOR)])
            if check in chosen:
                observe(check.name, None)
                nodes = [
                    node
                    for node in await survey(client, options.node_selector)
                    if node.name in sample or check is INVENTORY
                ]
                healthy = [node for node in nodes if node.name not in condemned]
                result = await _run_check(
                    check, Situation(options, workspace, healthy, [n for n in nodes if n.name in condemned])
                )
                await workspace.clear()
            result.name, result.layer, result.seconds = check.name, check.layer, round(time.monotonic() - began, 2)
            condemned |= {node.name for node in result.failed_nodes if check.name in _FOUNDATIONS}
            results.append(result)
            observe(check.name, result)
    ordered = sum(pool.nodes for pool in order.pools) if (order := options.order()) else None
    report = summarise("dryrack smoke", results, [node.summary() for node in everyone], expected=ordered)
    report.nodes_tested = min(report.nodes_tested, len(sample))  # inventory alone looks at all of them
    return report


async def planned_manifests(client: Client, options: SmokeOptions) -> list[Obj]:
    workspace = Workspace(client, options.namespace, "smoke")
    situation, manifests = (
        Situation(options, workspace, (await survey(client, options.node_selector))[: options.max_nodes]),
        [],
    )
    for check in chosen_checks(options) if situation.nodes else ():
        with suppress(Concluded):
            manifests += (await check.plan(situation)).manifests
    return workspace.as_planned(manifests)


async def _run_check(check: Check, situation: Situation) -> CheckResult:
    if not situation.nodes and situation.condemned:
        return conclude([skipped("every node failed a lower layer")])
    if not situation.nodes and not (check is INVENTORY and situation.options.expect):
        return conclude([unsure("no node shows any sign of an NVIDIA GPU", "Is the GPU Operator installed?")])
    try:
        return await (await check.plan(situation)).run()
    except Concluded as early:
        return conclude([early.finding])
    except ApiError as error:
        if error.status == 403 and " cannot " in str(error):  # RBAC, rather than a quota or a policy
            raise
        if error.status == 422 and situation.options.dra_selector and "cel" in str(error):
            raise InputError(f"--dra-selector: {error}") from None
        return conclude([unsure(f"the API server answered: {error}", "Run again, or try another --namespace.")])
