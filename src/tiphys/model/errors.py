"""Errors whose message is written for the user."""


class TiphysError(Exception):
    """Names the cause and the place. It is shown as it is, with no traceback."""


class InvalidSpec(TiphysError):
    """An Application or a setting is malformed, or asks for something that Tiphys does not do."""


class RenderError(TiphysError):
    """A source did not yield its manifests."""

    def __init__(self, problem: str, file: str = "", line: int = 0) -> None:
        place = f"{file}:{line}" if line else file
        super().__init__(f"{place}: {problem}" if place else problem)
        self.problem = problem
        self.file = file
        self.line = line


class LimitExceeded(RenderError):
    """An input is past a limit in `limits`."""


class RepositoryUnavailable(RenderError):
    """Git could not be reached. Unlike other render errors, this one may pass without a commit."""


class NotInRepository(RenderError):
    """The repository answers, but lacks the revision, the chart or the folder."""
