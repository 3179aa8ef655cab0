"""Running helm or kustomize in a private folder that holds only a render's inputs."""

import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tiphys.host.concurrency import SoftLimit, in_thread
from tiphys.host.processes import TooMuchOutput, run_program
from tiphys.host.programs import find_program
from tiphys.model import limits
from tiphys.model.documents import decode
from tiphys.model.errors import LimitExceeded, RenderError
from tiphys.model.masking import MASK, mask_text
from tiphys.sources.job import Job

# Go's YAML parser quotes these pieces of a file, which may be secret.
_QUOTED_INPUT = re.compile(r"(?<=unknown anchor ')[^']*|(?<=!!str `)[^`]*|(?<=invalid map key: ).*")
# A run is short, and most of it is start-up, which more threads and eager collection only slow.
_GO_SETTINGS = {"GOMAXPROCS": "1", "GOGC": "1000", "GOMEMLIMIT": "256MiB"}


class ProgramFailed(RenderError):
    """`problem` is what the program said."""


@dataclass
class Command:
    program: str
    folder: str  # where it runs, as a path in the repository
    arguments: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)


class Workspaces:
    def __init__(self) -> None:
        self._limit = SoftLimit((os.cpu_count() or 1) + 1, patience=2)

    async def run(self, command: Command, job: Job) -> str:
        """The program's output."""
        program = await find_program(command.program)
        private = None
        try:
            async with self._limit.slot():
                private = tempfile.TemporaryDirectory(prefix="tiphys-render-")
                home = Path(private.name)
                await in_thread(lambda: _write_files(home / "repository", command.files))
                return await _run(program, command, home, job)
        finally:
            if private:  # removing waits for the disk
                await in_thread(private.cleanup)


async def _run(program: str, command: Command, home: Path, job: Job) -> str:
    most_bytes = job.request.most_bytes
    try:
        finished = await run_program(
            [program, *command.arguments],
            folder=home / "repository" / command.folder,
            env={"HOME": str(home), "KUBECONFIG": os.devnull, "TMPDIR": str(home), "PATH": "", **_GO_SETTINGS},
            seconds=limits.RENDER_SECONDS,
            output_bytes=most_bytes,
            memory_bytes=limits.RENDER_MEMORY_BYTES,
        )
    except TimeoutError:
        raise LimitExceeded(
            f"{command.program} ran past the limit of {limits.RENDER_SECONDS} s", command.folder
        ) from None
    except TooMuchOutput:
        problem = f"{command.program} wrote more than the limit of {limits.in_mib(most_bytes)}"
        raise LimitExceeded(problem, command.folder) from None
    except (OSError, ValueError) as error:
        raise RenderError(f"cannot run {command.program}: {error}", command.folder) from None
    if finished.code == 0:
        return decode(finished.output)
    if "out of memory" in finished.errors or "cannot allocate memory" in finished.errors:
        problem = (
            f"{command.program} needs more memory than the limit of {limits.RENDER_MEMORY_BYTES // limits.MIB} MiB"
        )
        raise LimitExceeded(problem, command.folder)
    said = finished.errors.replace(f"{home}/repository/", "").rpartition("Error: ")[2]
    said = " ".join(mask_text(_QUOTED_INPUT.sub(MASK, said), job.secrets).split())
    raise ProgramFailed(said or f"it exited with {finished.code}")


def _write_files(root: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        try:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        except OSError as error:
            raise RenderError(f"cannot copy this file for rendering: {error.strerror}", name) from None
