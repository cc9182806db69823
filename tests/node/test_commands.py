import pytest

from dryrack.node.commands import builtin_call, command_line
from dryrack.node.environment import expand
from dryrack.node.images import HOST_IMAGE, Image


@pytest.mark.parametrize(
    ("argv", "called"),
    [
        (["/usr/bin/nvidia-smi", "-L"], ["/usr/bin/nvidia-smi", "-L"]),
        (["/bin/bash", "-ec", "A=1 exec nvidia-smi \\\n  -i '0'\n"], ["nvidia-smi", "-i", "0"]),
        (["sh", "-c", "nvidia-smi | wc -l"], None),
        (["sh", "-c", "sleep 1\nsleep 2"], None),
        (["sh", "-c", "sleep $DELAY"], None),
        (["sh", "-c", "sleep '1"], None),
        (["sh", "-c", ""], None),
        (["python", "-c", "sleep"], None),
    ],
)
def test_only_one_plain_command_is_built_in(argv, called):
    call = builtin_call(argv)
    assert (call and call.argv) == called


def test_the_entry_point_rules():
    image = Image(entrypoint=["run"], default_args=["default"])
    assert command_line([], [], image) == ["run", "default"]
    assert command_line([], ["mine"], image) == ["run", "mine"]
    assert command_line(["own"], [], image) == ["own"]
    assert command_line([], ["serve"], HOST_IMAGE) == []
    assert command_line([], ["nvidia-smi"], HOST_IMAGE) == ["nvidia-smi"]


def test_references_expand_as_in_kubernetes():
    assert expand("$(A) $$(A) $(B) $A $$ $(", {"A": "$(A)!"}) == "$(A)! $(A) $(B) $A $ $("
