"""Flags that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from dryrack.errors import InputError


class Format(StrEnum):
    text = "text"
    json = "json"


Name = Annotated[str | None, Option("--name", help="The dryrack cluster. Default: $DRYRACK_NAME, or `default`.")]
Output = Annotated[Format, Option("-o", "--output", case_sensitive=False, help="The form of the result.")]
Kubeconfig = Annotated[Path | None, Option(help="Aim at the cluster of this kubeconfig instead.")]
Context = Annotated[str | None, Option(help="Aim at this kubeconfig context instead.")]

File = Annotated[Path | None, Option("-f", "--file", help="A cluster file.")]
Profile = Annotated[str | None, Option(help="A name from `dryrack profiles`, or a profile file.")]
Nodes = Annotated[int | None, Option(help="How many workers.")]
NodesPerRack = Annotated[int | None, Option(help="How many workers share a rack.")]
Allocation = Annotated[str | None, Option(help="Who offers the GPUs: device-plugin or dra.")]
Topology = Annotated[Path | None, Option(help="A rack layout in Mokka's format.")]
Without = Annotated[str | None, Option(help="Leave out any of volcano,mpi-operator,dra,certification,stack-pods.")]


Reports = Annotated[
    list[Path] | None, Option("--report", help="Also write a .json, .xml (JUnit) or .html file. Repeatable.")
]


def seconds(flag: str, text: str) -> float:
    from dryrack.kube.objects import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None


def names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]
