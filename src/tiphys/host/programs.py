"""Finding other programs: on PATH, else installed once from conda-forge. Owns py-rattler."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

from tiphys.host.concurrency import in_thread
from tiphys.host.folders import cache_folder, locked
from tiphys.model.errors import TiphysError

_CONTROL_PLANE = ("etcd>=3.4", "kubernetes-server 1.34.*", "kubernetes-client 1.34.*")
_PACKAGES = {
    "helm": ("helm", ("kubernetes-helm>=3.14,<5",)),
    "kustomize": ("kustomize", ("kustomize>=5,<6",)),
} | dict.fromkeys(
    ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"), ("kubernetes", _CONTROL_PLANE)
)
_COMPLETE = ".complete"


async def find_program(name: str, *own_packages: str, from_path: bool = True) -> str:
    """`own_packages` are for a program that Tiphys itself does not use."""
    if from_path and (found := shutil.which(name)):
        return found
    folder, packages = (name, own_packages) if own_packages else _PACKAGES[name]
    prefix = cache_folder() / "programs" / folder
    if not ((prefix / _COMPLETE).exists() and (prefix / "bin" / name).exists()):
        await in_thread(lambda: _install_once(name, prefix, packages))
    return str(prefix / "bin" / name)


def is_installed(name: str) -> bool:
    return bool(shutil.which(name) or shutil.which(name, path=cache_folder() / "programs" / _PACKAGES[name][0] / "bin"))


def _install_once(name: str, prefix: Path, packages: tuple[str, ...]) -> None:
    with locked(prefix):
        if (prefix / _COMPLETE).exists() and (prefix / "bin" / name).exists():
            return
        shutil.rmtree(prefix, ignore_errors=True)
        print(f"Installing {', '.join(packages)} from conda-forge into {prefix} (once)", file=sys.stderr, flush=True)
        # In a process of its own, so that the solver's memory does not stay in the controller.
        command = [sys.executable, "-m", __name__, str(prefix), *packages]
        installer = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=False)
        if not (prefix / _COMPLETE).exists():
            reason = installer.stdout.strip() or f"the installer exited with {installer.returncode}"
            raise TiphysError(f"{name} is not on PATH and could not be installed from conda-forge: {reason}")


async def _install(prefix: Path, packages: list[str]) -> None:
    import rattler

    downloads = prefix.parent / "downloads"
    try:
        gateway = rattler.Gateway(cache_dir=downloads / "index", show_progress=True)
        records = await rattler.solve(
            ["conda-forge"], packages, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)
    except Exception as error:  # its errors share no narrower base class
        print(error)
    else:
        (prefix / _COMPLETE).touch()


if __name__ == "__main__":
    asyncio.run(_install(Path(sys.argv[1]), sys.argv[2:]))
