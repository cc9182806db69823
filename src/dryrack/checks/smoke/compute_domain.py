"""`compute-domain`: on each clique a domain goes Ready, and every workload sees `channel0` alone."""

from dryrack.checks.domains import CONTROLLER_HINT, await_template, domain_manifest, is_domain_ready, settled_domain
from dryrack.checks.findings import Concluded, Finding, conclude, failed, passed, skipped, unsure
from dryrack.checks.fleet import DOMAIN_DRIVER, GpuNode
from dryrack.checks.placement import pod, with_claim
from dryrack.checks.report import CheckResult
from dryrack.checks.smoke.check import Check, Plan, Situation, on_each
from dryrack.checks.waiting import output_of
from dryrack.concurrency import all_of
from dryrack.kube.client import NotFound
from dryrack.kube.objects import Obj, dig, name_of
from dryrack.kube.resources import COMPUTE_DOMAINS

CHANNELS = "/dev/nvidia-caps-imex-channels"


async def plan(situation: Situation) -> Plan:
    in_fabric = [node for node in situation.nodes if node.clique]
    if not in_fabric:
        raise Concluded(skipped("no healthy node is in a multi-node NVLink clique"))
    try:
        await situation.workspace.client.list(COMPUTE_DOMAINS, situation.workspace.namespace)
    except NotFound:
        raise Concluded(unsure("there is no ComputeDomain kind", "Install NVIDIA's DRA driver.")) from None
    cliques: dict[str, list[GpuNode]] = {}
    for node in (node for node in in_fabric if not _unfit(node)):
        cliques.setdefault(node.clique, []).append(node)
    domains = [(nodes, _manifests(situation, index, nodes)) for index, nodes in enumerate(cliques.values())]

    async def run() -> CheckResult:
        results = await all_of(_examine(situation, *domain) for domain in domains)
        left_out = [reason.on(node.name) for node in in_fabric if (reason := _unfit(node))]
        return conclude([*left_out, *(finding for findings in results for finding in findings)])

    return Plan([obj for _, objects in domains for obj in objects], run)


def _unfit(node: GpuNode) -> Finding | None:
    if node.obstacle:
        return unsure(node.obstacle, "Bring the node back, or leave it out with --node-selector.")
    if not node.has_channel:
        return failed("it publishes no IMEX channel", "Check the DRA kubelet plugin's pod there.")
    if (DOMAIN_DRIVER, "channel-0") in node.claimed:
        return unsure("its IMEX channel is in use", "Run again when the node is idle.")
    return None


def _manifests(situation: Situation, index: int, nodes: list[GpuNode]) -> list[Obj]:
    name, options = situation.workspace.name(f"domain-{index}"), situation.options
    objects = [domain_manifest(name, len(nodes))]
    for number, node in enumerate(nodes):
        workload = with_claim(options.pod_spec(["ls", CHANNELS], [node.name], stays=True), "channel", name)
        objects.append(pod(f"{name}-{number}", workload))
    return objects


async def _examine(situation: Situation, nodes: list[GpuNode], objects: list[Obj]) -> list[Finding]:
    workspace, (domain, *pods) = situation.workspace, objects
    pod_of = {node.name: one for node, one in zip(nodes, pods, strict=True)}

    async def channels(node: GpuNode) -> Finding:
        return judge_channels((await output_of(workspace, name_of(pod_of[node.name]), situation.options.timeout))[1])

    await workspace.create([domain])
    await await_template(workspace, name_of(domain))
    await workspace.create(pods)
    findings = await on_each(nodes, channels)
    if all(finding.status == "pass" for finding in findings):
        findings.append(judge_domain(await settled_domain(workspace, name_of(domain)), nodes))
    return findings


def judge_channels(listing: str) -> Finding:
    if listing.split() != ["channel0"]:
        hint = "Check that the container runtime has CDI enabled, and that the driver created its IMEX channels."
        return failed(
            f"the workload should see channel0 alone, but saw: {' '.join(listing.split())[:200] or 'nothing'}", hint
        )
    return passed("the workload sees channel0 alone")


def judge_domain(domain: Obj | None, nodes: list[GpuNode]) -> Finding:
    members = {entry["name"]: entry["cliqueID"] for entry in dig(domain, "status", "nodes", default=())}
    if not is_domain_ready(domain) or len(members) != len(nodes):
        return failed(f"the domain is not Ready: it lists {len(members)} of {len(nodes)} nodes", CONTROLLER_HINT)
    if stray := next((node for node in nodes if members.get(node.name) != node.clique), None):
        text = f"its daemon is in clique {members.get(stray.name) or 'none'}, but its label says {stray.clique}"
        return failed(text, "Restart the DRA kubelet plugin and GPU Feature Discovery there.").on(stray.name)
    return passed(f"a domain of {len(nodes)} is Ready in clique {nodes[0].clique}")


COMPUTE_DOMAIN = Check("compute-domain", "IMEX and ComputeDomains", plan)
