"""`dryrack driver`."""

import os
from typing import Annotated

import typer

from dryrack.cli.cluster_commands import Command

app = typer.Typer(no_args_is_help=True, help="The simulated driver, with no cluster.")


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Command,
    profile: Annotated[str, typer.Option(help="A name from `dryrack profiles`, or a profile file.")] = "h100",
    mig: Annotated[str | None, typer.Option(help="A MIG layout, such as all-1g.10gb.")] = None,
) -> None:
    """Run a command on this machine with simulated NVML and nvidia-smi, and exit with its code."""
    from dryrack.cli.foreground import run_in_foreground
    from dryrack.config.plan import plan_nodes
    from dryrack.config.shape import Shape, desired_spec
    from dryrack.driver.standalone import driver_environment
    from dryrack.driver.view import WHOLE_NODE, View
    from dryrack.errors import choose
    from dryrack.hardware.machine import assemble
    from dryrack.hardware.mig import named_layouts

    (plan,) = plan_nodes(desired_spec(Shape(profile=profile, nodes=1), None)).values()
    layouts = named_layouts(plan.build.profile)
    layout = layouts[choose("MIG layout", mig or "all-disabled", layouts)]
    with driver_environment(View(assemble(plan.build, (layout,) * plan.build.gpu_count), WHOLE_NODE)) as env:
        raise typer.Exit(run_in_foreground(command, os.environ | env))
