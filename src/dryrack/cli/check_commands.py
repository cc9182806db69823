"""The commands that validate a cluster."""

import typer

from dryrack.cli import options
from dryrack.cli.options import Format
from dryrack.cli.terminal import TerminalProgress
from dryrack.cluster.folders import ClusterFolder

app = typer.Typer()


@app.command()
def smoke(
    only: str | None = typer.Option(None, help="Run just these checks, separated by commas."),
    skip: str | None = typer.Option(None, help="Leave out these checks."),
    name: options.Name = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    output: options.Output = Format.text,
) -> None:
    """Test each layer of a GPU cluster, and name the node and the cause of what fails."""
    from dryrack.checks.smoke.options import SmokeOptions
    from dryrack.checks.smoke.suite import chosen_checks, run_smoke
    from dryrack.cli.report_view import print_report
    from dryrack.cluster.target import run_against, target_of

    settings = SmokeOptions(only=options.names(only), skip=options.names(skip))
    chosen_checks(settings)
    target = target_of(ClusterFolder(name), kubeconfig, context)
    with TerminalProgress() as progress:
        report = run_against(
            target, lambda client: run_smoke(client, settings, lambda check, _: progress.step(f"Checking {check}"))
        )
    print(report.to_json()) if output is Format.json else print_report(report)
    raise typer.Exit(report.exit_code)
