"""The commands that validate a cluster."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from dryrack.cli import options
from dryrack.cli.options import Format
from dryrack.cluster.folders import ClusterFolder

app = typer.Typer()


@app.command()
def smoke(
    only: Annotated[str | None, Option(help="Any of inventory,cuda,nccl,mig,dra,gang,compute-domain.")] = None,
    skip: Annotated[str | None, Option(help="Leave out these checks.")] = None,
    expect: Annotated[Path | None, Option(help="A cluster file of what was ordered.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the manifests, and create nothing.")] = False,
    namespace: Annotated[
        str | None, Option("-n", "--namespace", help="Work in this namespace, not in a new one.")
    ] = None,
    node_selector: Annotated[str | None, Option(help="Test only the nodes with these labels.")] = None,
    max_nodes: Annotated[int | None, Option(help="Run pods on at most this many nodes.")] = None,
    timeout: Annotated[str, Option(help="How long each pod may take, image pull included.")] = "10m",
    cuda_image: Annotated[str | None, Option(help="Any image with a C library will do.")] = None,
    nccl_image: Annotated[str | None, Option(help="An image with sshd, Open MPI and /opt/nccl_tests.")] = None,
    pull_secret: Annotated[list[str] | None, Option(help="An image pull secret in --namespace. Repeatable.")] = None,
    toleration: Annotated[list[str] | None, Option(help="KEY[=VALUE][:EFFECT], or *. Repeatable.")] = None,
    rdma_resource: Annotated[str | None, Option(help="Default: what each node offers.")] = None,
    hca: Annotated[str | None, Option(help="NCCL_IB_HCA. Default: every active adapter.")] = None,
    nccl_env: Annotated[list[str] | None, Option(help="NAME=VALUE for the ranks. Repeatable.")] = None,
    min_busbw: Annotated[float | None, Option(help="The floor in GB/s. Default: from the data sheet.")] = None,
    dra_selector: Annotated[str | None, Option(help="A CEL selector. Default: one device's UUID.")] = None,
    gang_scheduler: Annotated[str | None, Option(help="Default: volcano.")] = None,
    queue: Annotated[str | None, Option(help="Volcano's queue. Default: default.")] = None,
    name: options.Name = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    output: options.Output = Format.text,
    report: options.Reports = None,
) -> None:
    """Test each layer of a GPU cluster, and name the node and the cause of what fails."""
    import yaml

    from dryrack.checks.formats.files import check_destinations
    from dryrack.checks.smoke.options import SmokeOptions
    from dryrack.checks.smoke.suite import chosen_checks, planned_manifests, run_smoke
    from dryrack.cli.live_table import live_table
    from dryrack.cli.report_view import deliver
    from dryrack.cluster.target import run_against, target_of

    given: dict[str, Any] = {
        "only": options.names(only),
        "skip": options.names(skip),
        "expect": expect,
        "namespace": namespace,
        "node_selector": node_selector,
        "max_nodes": max_nodes,
        "timeout": options.seconds("--timeout", timeout),
        "cuda_image": cuda_image,
        "nccl_image": nccl_image,
        "pull_secrets": pull_secret,
        "tolerations": toleration,
        "rdma_resource": rdma_resource,
        "hca": hca,
        "nccl_env": nccl_env,
        "min_busbw": min_busbw,
        "dra_selector": dra_selector,
        "gang_scheduler": gang_scheduler,
        "queue": queue,
    }
    settings = SmokeOptions(**{key: value for key, value in given.items() if value is not None})
    names = [check.name for check in chosen_checks(settings)]
    check_destinations(report or ())
    target = target_of(ClusterFolder(name), kubeconfig, context)
    if dry_run:
        manifests = run_against(target, lambda client: planned_manifests(client, settings))
        print(yaml.safe_dump_all(manifests, sort_keys=False), end="")
        return
    with live_table(names) as observe:
        result = run_against(target, lambda client: run_smoke(client, settings, observe))
    deliver(result, output, report or ())


@app.command()
def demo(report: options.Reports = None) -> None:
    """The tour: start a throwaway lab, pass the suite, break something, and see it named."""
    from dryrack.checks.formats.files import check_destinations
    from dryrack.cli.demo import tour

    check_destinations(report or ())
    raise typer.Exit(tour(report or ()))
