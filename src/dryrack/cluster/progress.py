"""How long work tells its caller what it is doing. This one stays silent; the command line's prints."""


class Progress:
    def step(self, text: str) -> None:
        """What is happening now."""

    def download(self, done: int, total: int) -> None:
        """Bytes so far."""

    def warn(self, text: str) -> None:
        import warnings

        warnings.warn(text, stacklevel=2)
