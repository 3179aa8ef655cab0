"""The manifests in one file, which may turn out to be some other YAML or JSON."""

import re
from collections.abc import Iterable

from tiphys.model import limits
from tiphys.model.documents import decode, read_documents
from tiphys.model.errors import LimitExceeded, RenderError
from tiphys.model.manifest import Manifest, Origin, manifests_in

_SKIP_MARK = "+argocd:skip-file-rendering"
_LFS_POINTER = "version https://git-lfs."
_TYPE_KEY = re.compile(
    r"""^(apiVersion|kind)\s*:|["'{](apiVersion|kind)["']?\s*:|^[^\S\n]+apiVersion\s*:""", re.MULTILINE
)
_OBJECT_KEYS = frozenset(("apiVersion", "kind", "metadata"))


def read_manifest_file(data: bytes, file: str) -> list[Manifest]:
    """Anything that may have been meant as a manifest is an error when broken: skipping it would prune its objects."""
    text = decode(data)
    if _SKIP_MARK in text:
        return []
    if text.startswith(_LFS_POINTER):
        raise RenderError("Git LFS is not supported by Tiphys", file)
    try:
        documents = list(read_documents(text, file))
    except RenderError as error:
        if isinstance(error, LimitExceeded) or _TYPE_KEY.search(text.replace("\0", "")):
            raise
        return []
    if not any(_resembles_object(document.value) for document in documents):
        return []
    return [
        manifest for value, line in documents if value != {} for manifest in manifests_in(value, Origin(file, line))
    ]


def within_limit(manifests: Iterable[Manifest], most_bytes: int) -> tuple[Manifest, ...]:
    """Aliases and templates can make manifests larger than their files."""
    kept, size = [], 0
    for manifest in manifests:
        size += len(manifest.data)
        if size > most_bytes:
            raise LimitExceeded(
                f"the manifests are larger than the limit of {limits.in_mib(most_bytes)}", *manifest.origin
            )
        kept.append(manifest)
    return tuple(kept)


def _resembles_object(value: object) -> bool:
    candidates = value if isinstance(value, list) else [value]
    return any(isinstance(item, dict) and len(_OBJECT_KEYS.intersection(item)) >= 2 for item in candidates)
