"""Writing an installation to the cluster."""

from collections.abc import AsyncIterator

from tiphys.kube.client import APPLY_PATCH
from tiphys.kube.errors import AlreadyExists, ApiError
from tiphys.model.errors import TiphysError
from tiphys.model.limits import shorten
from tiphys.model.objects import CRD, Json, ResourceKey
from tiphys.service.install.definitions import until_established
from tiphys.service.install.survey import Survey, advice_for, is_only_a_start, path_of
from tiphys.service.session import Session

CREATED, UPDATED, UNCHANGED, KEPT = "created", "updated", "unchanged", "kept as it is"

_MANAGER = {"fieldManager": "tiphys-install"}


async def apply_installation(session: Session, survey: Survey) -> AsyncIterator[tuple[ResourceKey, str]]:
    """Each object, with what became of it."""
    if survey.obstacles:
        raise TiphysError("\n".join(survey.obstacles))
    for body in survey.wanted:
        if _can_be_tried(body, survey):
            await _write(session, body, survey, dryRun="All")
    for key in survey.kept:
        yield key, KEPT
    for body in survey.wanted:
        key, written = ResourceKey.of(body), await _write(session, body, survey)
        if key.group_kind == CRD:
            await until_established(session.client, key.name)
        yield key, _outcome(survey.live.get(key), written)


def _can_be_tried(body: Json, survey: Survey) -> bool:
    """A dry run fails for what needs a role, a namespace or a CRD that is yet to be made."""
    key = ResourceKey.of(body)
    return not key.kind.endswith("Binding") and (survey.options.namespaced or not key.namespace or key in survey.live)


async def _write(session: Session, body: Json, survey: Survey, **query: str) -> Json | None:
    """None if someone else has made it meanwhile."""
    key, query = ResourceKey.of(body), query | _MANAGER
    try:
        if is_only_a_start(key):
            return (await session.client.request("POST", path_of(body, named=False), body, query=query)).body
        forced = query | {"force": "true"}
        return (await session.client.request("PATCH", path_of(body), body, query=forced, media=APPLY_PATCH)).body
    except AlreadyExists:
        return None
    except ApiError as error:
        reason = shorten(" ".join(str(error).split()), 500) + advice_for(error, body, survey.options)
        sequel = "Nothing was written." if "dryRun" in query else "Mend that, and run the same command again."
        raise TiphysError(f"cannot apply the {key}: {reason}\n{sequel}") from None


def _outcome(before: Json | None, after: Json | None) -> str:
    if not after:
        return KEPT
    if not before:
        return CREATED
    return UNCHANGED if _content(before) == _content(after) else UPDATED


def _content(body: Json) -> Json:
    """Without what Kubernetes' own controllers keep writing."""
    return body | {"status": None, "metadata": body["metadata"].get("labels")}
