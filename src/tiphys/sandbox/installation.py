"""What an installation puts in a cluster: the three CRDs, the settings and the default project."""

import asyncio

from tiphys.kube.client import Client
from tiphys.kube.discovery import CONFIG_MAPS, DEFINITIONS, PROJECTS, SECRETS
from tiphys.model.objects import Json, maps_at
from tiphys.model.settings import SECRET_NAME, SETTINGS_NAME

_OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_APPLICATION_COLUMNS = [
    {"name": "Sync Status", "type": "string", "jsonPath": ".status.sync.status"},
    {"name": "Health Status", "type": "string", "jsonPath": ".status.health.status"},
    {"name": "Revision", "type": "string", "jsonPath": ".status.sync.revision", "priority": 1},
    {"name": "Project", "type": "string", "jsonPath": ".spec.project", "priority": 1},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
]


def definitions() -> list[Json]:
    """Their schemas are open: Tiphys checks a spec itself, and names what is wrong in the app's conditions."""
    return [
        _definition("Application", ["app", "apps"], ("operation",), additionalPrinterColumns=_APPLICATION_COLUMNS),
        _definition("AppProject", ["appproj", "appprojs"]),
        _definition("ApplicationSet", ["appset", "appsets"], subresources={"status": {}}),
    ]


async def install_definitions(client: Client) -> None:
    for definition in definitions():
        await client.request("POST", DEFINITIONS.path(), definition)
    for definition in definitions():
        while not _is_established(await client.get(DEFINITIONS.path(name=definition["metadata"]["name"]))):  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def install_settings(client: Client, namespace: str, settings: dict[str, str]) -> None:
    def named(name: str) -> Json:
        return {"metadata": {"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}}}

    anything = {
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    }
    project = {
        "apiVersion": PROJECTS.kind.api_version,
        "kind": PROJECTS.kind.kind,
        **named("default"),
        "spec": anything,
    }
    await client.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    await client.request("POST", CONFIG_MAPS.path(namespace), named(SETTINGS_NAME) | {"data": settings})
    await client.request("POST", SECRETS.path(namespace), named(SECRET_NAME))
    await client.request("POST", PROJECTS.path(namespace), project)


def _definition(kind: str, short_names: list[str], more_fields: tuple[str, ...] = (), **version: object) -> Json:
    plural = f"{kind.lower()}s"
    schema = {
        "type": "object",
        "required": ["spec"],
        "properties": dict.fromkeys(("spec", "status", *more_fields), _OPEN),
    }
    return {
        "apiVersion": DEFINITIONS.kind.api_version,
        "kind": DEFINITIONS.kind.kind,
        "metadata": {"name": f"{plural}.argoproj.io"},
        "spec": {
            "group": "argoproj.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "shortNames": short_names},
            "versions": [
                {"name": "v1alpha1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}, **version}
            ],
        },
    }


def _is_established(definition: Json) -> bool:
    return any(
        (row["type"], row["status"]) == ("Established", "True") for row in maps_at(definition, "status", "conditions")
    )
