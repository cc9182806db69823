"""How NCCL and nccl-tests word their failures."""

SYSTEM = "unhandled system error (run with NCCL_DEBUG=INFO for details)"
CUDA = "unhandled cuda error (run with NCCL_DEBUG=INFO for details)"
REMOTE = "remote process exited or there was a network error"
USAGE = "invalid usage (run with NCCL_DEBUG=WARN for details)"
INTERNAL = "internal error - please report this issue to the NCCL developers"


class Failure(Exception):
    """Ends a test. `host` is where it was noticed."""

    def __init__(self, host: str, code: int, *lines: str, warning: str = "") -> None:
        super().__init__(*lines)
        self.host, self.code, self.lines, self.warning = host, code, lines, warning


def nccl_failure(host: str, error: str, warning: str) -> Failure:
    return Failure(host, 3, f"{host}: Test NCCL failure common.cu:1218 '{error} / {warning}'", warning=warning)


def cuda_failure(host: str, error: str) -> Failure:
    return Failure(host, 2, f"{host}: Test CUDA failure common.cu:1045 '{error}'")
