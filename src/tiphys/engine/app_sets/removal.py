"""What goes with an app that its set removes."""

from tiphys.model.app_set import AppSet
from tiphys.model.application import CASCADE_FINALIZER, CASCADE_FINALIZERS, Application
from tiphys.model.clusters import Clusters
from tiphys.model.packed import pack


def finalizers_at_removal(app: Application, app_set: AppSet, clusters: Clusters | None) -> list[str]:
    """`clusters` is None if they are not known for sure."""
    if clusters and not clusters.find(app.section("spec", "destination")):  # they could never be carried out
        return [name for name in app.finalizers if name not in CASCADE_FINALIZERS]
    # The edit that removed the app may be the very one that asked to preserve its resources.
    if app_set.preserves_resources and CASCADE_FINALIZER.encode() not in pack(app_set.body.get("spec")):
        return [name for name in app.finalizers if name != CASCADE_FINALIZER]
    return app.finalizers
