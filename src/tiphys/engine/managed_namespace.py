"""The destination namespace of an app with CreateNamespace=true."""

from tiphys.engine.comparison import Live
from tiphys.model.application import Application
from tiphys.model.objects import NAMESPACE, ApiKind, ResourceKey, dig

NAMESPACE_KIND = ApiKind("", "v1", "Namespace")


def namespace_key(name: str) -> ResourceKey:
    return ResourceKey(*NAMESPACE, "", name)


def namespace_differs(app: Application, live: Live) -> bool:
    """As in Argo CD, managedNamespaceMetadata is compared with the last sync's: edits by hand are no drift."""
    if not app.spec.options.enabled("CreateNamespace"):
        return False
    state = app.operation_state
    if state.get("syncResult") and not dig(state, "operation", "sync", "dryRun"):
        synced = dig(state, "syncResult", "managedNamespaceMetadata") or {}
        return bool(synced != app.section("spec", "syncPolicy", "managedNamespaceMetadata"))
    if not app.spec.namespace_metadata or not (found := live.get(namespace_key(app.destination_namespace))):
        return False
    metadata = found.body["metadata"]
    return any(
        not wanted.items() <= (metadata.get(part) or {}).items() for part, wanted in app.spec.namespace_metadata.items()
    )
