"""The order between apps that `tiphys.io/depends-on` asks for."""

from collections.abc import Callable

from tiphys.model.application import DEPENDS_ON, Application

Find = Callable[[str], Application | None]


def dependencies_of(app: Application) -> list[str]:
    names = (
        name.strip().removeprefix(f"{app.key.namespace}/") for name in app.annotations.get(DEPENDS_ON, "").split(",")
    )
    return list(dict.fromkeys(filter(None, names)))


def dependency_problem(app: Application, find: Find) -> str:
    """What no amount of waiting mends."""
    if unknown := [name for name in dependencies_of(app) if not find(name)]:
        return f"{DEPENDS_ON} names {', '.join(unknown)}, and there is no such app"
    routes, seen = [[app.name]], set()
    for route in routes:
        current = app if len(route) == 1 else find(route[-1])
        for name in dependencies_of(current) if current else ():
            if name == app.name:
                return f"{DEPENDS_ON} forms a cycle: {' -> '.join([*route, name])}"
            if name not in seen:
                seen.add(name)
                routes.append([*route, name])
    return ""
