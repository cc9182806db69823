"""`dmesg`: the driver's lines in the node's kernel log."""

import time

from dryrack.driver.process import Process
from dryrack.hardware.machine import Machine

_XID_TEXTS = {
    13: "Graphics Exception: ESR 0x404600=0x80000002",
    31: "Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS",
    43: "Ch 00000008",
    48: "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer.",
    63: "Row Remapper: New row marked for remapping, reset gpu to activate.",
    64: "Row Remapper: Error marking row for remapping.",
    74: "NVLink: fatal error detected on link 0",
    79: "GPU has fallen off the bus.",
    94: "Contained: SM (0x1). RST: No, D-RST: No",
    95: "Uncontained: FBHUB. RST: Yes, D-RST: No",
    119: "Timeout waiting for RPC from GSP0!",
}
_FOLLOW_FLAGS = {"w": "--follow", "W": "--follow-new"}


async def main(process: Process) -> int:
    def given(letter: str, name: str) -> bool:
        return any(word == name or (word[:1] == "-" != word[1:2] and letter in word) for word in process.argv[1:])

    place, follows = process.surroundings, any(given(*flag) for flag in _FOLLOW_FLAGS.items())
    shown = set(kernel_log(place.view().machine)) if given("W", "--follow-new") else set()
    while True:
        machine = place.view().machine
        if fresh := [entry for entry in kernel_log(machine) if entry not in shown]:
            shown.update(fresh)
            for at, line in fresh:
                stamp = (
                    time.asctime(time.gmtime(at))
                    if given("T", "--ctime")
                    else f"{max(0, at - machine.booted_at):12.6f}"
                )
                await process.print(line if given("t", "--notime") else f"[{stamp}] {line}")
        elif follows:
            await place.disturbed()
        else:
            return 0


def kernel_log(machine: Machine) -> list[tuple[float, str]]:
    arch = "x86_64" if machine.profile.host.arch == "amd64" else "aarch64"
    loaded = (
        f"NVRM: loading NVIDIA UNIX Open Kernel Module for {arch}  {machine.profile.driver}  (simulated by dryrack)"
    )
    errors = [
        (
            xid.at,
            (
                f"NVRM: Xid (PCI:{gpu.sysfs_bus_id[:-2]}): {xid.code}, pid='<unknown>', "
                f"name=<unknown>, {_XID_TEXTS.get(xid.code, 'Ch 00000000')}"
            ),
        )
        for gpu in machine.gpus
        for xid in gpu.xids
    ]
    return [(machine.booted_at, loaded), *sorted(errors)]
