"""Keeps sandboxes that root started from changing the host's device nodes."""

import ctypes
import os


def protect_host_devices() -> None:
    """Call once, before any thread starts.

    Under root, a sandbox's uid 0 owns the host's /dev/null and could chmod it. A read-only /dev, in a mount
    namespace of this process's own, stops that, and still lets devices be written to.
    """
    new_mount_namespace, read_only, remount, bind, recursive, slave = 0x20000, 0x1, 0x20, 0x1000, 0x4000, 0x80000
    libc = ctypes.CDLL(None)
    if os.geteuid() != 0 or libc.unshare(new_mount_namespace) or libc.mount(None, b"/", None, recursive | slave, None):
        return
    for path in (b"/dev", *(b"/dev/" + name for name in (b"null", b"zero", b"full", b"random", b"urandom", b"tty"))):
        libc.mount(None, path, None, remount | bind | read_only, None)  # fails harmlessly where it is no mount point
