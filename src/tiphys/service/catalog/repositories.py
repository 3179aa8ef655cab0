"""Listing, checking, adding, changing and removing repositories."""

from dataclasses import replace

from tiphys.model.errors import InvalidSpec
from tiphys.model.fields import Fields
from tiphys.model.logins import Logins, StoredRepository
from tiphys.model.masking import mask_text
from tiphys.model.objects import Json, without_empty
from tiphys.service.catalog import store
from tiphys.service.catalog.connections import FAILED, Connection, connection_of, connections_of
from tiphys.service.catalog.repository_fields import (
    PUBLIC_OF_REPOSITORY,
    detours,
    is_same_address,
    read_values,
    replaced,
    shown_fields,
    updated,
)
from tiphys.service.catalog.repository_probe import RepositoryProbe
from tiphys.service.catalog.store import Entry, subject_of
from tiphys.service.session import Session


async def list_repositories(session: Session, *, refresh: bool = False) -> list[Json]:
    return await _with_connections(session, await _visible(session), refresh=refresh)


async def repositories_of_project(session: Session, project: str) -> list[Json]:
    return [_shown(entry) for entry in await _visible(session) if entry.project == project]


async def get_repository(session: Session, url: str, project: str, *, refresh: bool = False) -> Json:
    return (await _with_connections(session, [await _find(session, url, project)], refresh=refresh))[0]


async def validate_access(session: Session, given: Fields) -> None:
    await _check(session, _proposed(session, given, "create"))


async def create_repository(session: Session, given: Fields, *, upsert: bool = False) -> Json:
    entry = _proposed(session, given, "create")
    same = (other for other in await store.load(session, "repository") if _is_same(other, entry))
    if existing := next(same, None):
        session.require("repositories", "update" if upsert else "get", _subject(existing))
        entry = replaced(existing, dict(entry.values), PUBLIC_OF_REPOSITORY)
        if entry.values != {"type": "git", **existing.values} and not upsert:
            raise InvalidSpec(f"{_named(entry)} exists and differs; use --upsert to replace it")
    connection = await _check(session, entry)
    if not existing or upsert:
        entry = await store.save(session, entry, _named(entry))
    return _shown(entry) | {"connectionState": connection.state}


async def update_repository(session: Session, given: Fields) -> Json:
    wanted = _proposed(session, given, "update")
    existing = await _find(session, wanted.text("url"), wanted.project, may_move=True)
    session.require("repositories", "update", _subject(existing))
    if existing.project != wanted.project:
        session.require("repositories", "create", _subject(wanted))
        if any(_is_same(other, wanted) for other in await store.load(session, "repository")):
            raise store.hidden("repository")
    entry = updated(existing, dict(wanted.values), PUBLIC_OF_REPOSITORY)
    _require_right_to_detour(session, entry, await _lenders(session))
    return _shown(await store.save(session, entry, _named(entry)))


async def delete_repository(session: Session, url: str, project: str) -> None:
    entry = await _find(session, url, project)
    session.require("repositories", "delete", _subject(entry))
    await store.remove(session, entry, _named(entry))


def _proposed(session: Session, given: Fields, right: str) -> Entry:
    url, project = given.text("repo"), given.text("project")
    session.require("repositories", right, subject_of(project, url))
    if "/" in project:
        raise InvalidSpec(f"{mask_text(project)!r} is not the name of a project")
    return Entry.new("repository", "repo", url + project, read_values(url, given, PUBLIC_OF_REPOSITORY))


async def _visible(session: Session) -> list[Entry]:
    entries = [entry for entry in await store.load(session, "repository") if entry.text("url")]
    return sorted((entry for entry in entries if session.may("repositories", "get", _subject(entry))), key=_subject)


async def _find(session: Session, url: str, project: str, *, may_move: bool = False) -> Entry:
    """The project may be left out where the address alone is enough."""
    found = [entry for entry in await _visible(session) if is_same_address(entry.text("url"), url)]
    if exact := [entry for entry in found if entry.project == project]:
        return exact[0]
    if not found or (project and not may_move):
        raise store.hidden("repository")
    if len(found) > 1:
        raise InvalidSpec(f"{mask_text(url)} is in several projects; choose one with --project")
    return found[0]


async def _check(session: Session, entry: Entry) -> Connection:
    lenders = await _lenders(session)
    _require_right_to_detour(session, entry, lenders)
    connection = await connection_of(_probe(session, entry, lenders))
    if connection.status == FAILED:
        reason = connection.message.replace(f" in the Secret {entry.metadata['name']}", "")  # it is not stored yet
        raise InvalidSpec(f"{_named(entry)} cannot be used: {reason}")
    return connection


async def _lenders(session: Session) -> list[Entry]:
    """What a repository may inherit credentials from. Read anew, since the last command may have added one."""
    registries = [entry for entry in await store.load(session, "repository") if _parsed(entry).is_registry]
    return await store.load(session, "repo-creds") + registries


def _probe(session: Session, entry: Entry, lenders: list[Entry]) -> RepositoryProbe:
    """With the login that a render would use."""
    trusted = session.controller.installation.logins if session.controller else Logins()
    stored = [entry, *(lender for lender in lenders if lender.metadata["name"] != entry.metadata["name"])]
    logins, url = replace(trusted, stored=tuple(map(_parsed, stored))), entry.text("url")
    kind = "oci" if _parsed(entry).is_registry else entry.text("type") or "git"
    return RepositoryProbe(url, kind, logins.for_url(url, entry.project))


def _require_right_to_detour(session: Session, entry: Entry, lenders: list[Entry]) -> None:
    """Only someone who may change inherited credentials may send them through a proxy or to an unverified server."""
    used = _probe(session, entry, lenders).login.secret
    for lender in lenders:
        if lender.metadata["name"] == used != entry.metadata["name"] and detours(entry, lender):
            session.require("repositories", "update", _subject(lender))


async def _with_connections(session: Session, entries: list[Entry], *, refresh: bool) -> list[Json]:
    lenders = await _lenders(session)
    probes = [_probe(session, entry, lenders) for entry in entries]
    return [
        _shown(entry)
        | {"connectionState": connection.state}
        | without_empty({"inheritedCreds": probe.login.has_credentials and not _parsed(entry).login.has_credentials})
        for entry, probe, connection in zip(entries, probes, await connections_of(probes, refresh=refresh), strict=True)
    ]


def _parsed(entry: Entry) -> StoredRepository:
    return StoredRepository.parse(entry.secret)


def _is_same(one: Entry, other: Entry) -> bool:
    return one.project == other.project and is_same_address(one.text("url"), other.text("url"))


def _shown(entry: Entry) -> Json:
    return {"repo": mask_text(entry.text("url"))} | shown_fields(entry, PUBLIC_OF_REPOSITORY)


def _subject(entry: Entry) -> str:
    return subject_of(entry.project, entry.text("url"))


def _named(entry: Entry) -> str:
    return f"the repository {mask_text(entry.text('url'))}"
