"""The options that say which cluster to talk to."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import click
from click.shell_completion import CompletionItem

from tiphys.cli.saved_login import SavedLogin
from tiphys.cli.text import remark
from tiphys.model.errors import TiphysError

if TYPE_CHECKING:
    from tiphys.kube.access import Access
    from tiphys.model.application import Application
    from tiphys.service.session import Session

P = ParamSpec("P")
T = TypeVar("T")
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Connection(NamedTuple):
    kubeconfig: str | None
    context: str | None
    namespace: str | None

    def resolve(self) -> tuple["Access", str]:
        from tiphys.kube.access import find_access

        access = find_access(self.kubeconfig, self.context)
        return access, self.namespace or access.namespace

    @property
    def login(self) -> SavedLogin | None:
        return None if self.kubeconfig or self.context else SavedLogin.read()

    def call(self, action: Callable[["Session"], Awaitable[Any]]) -> Any:
        """Through the server, if the user is logged in and names no kubeconfig."""
        if not (login := self.login):
            return self.call_cluster(action)
        if self.namespace not in (None, login.namespace):
            raise TiphysError(f"{login.server} serves the namespace {login.namespace}, not {self.namespace}")
        return call_server(login, action)

    def call_cluster(self, action: Callable[["Session"], Awaitable[Any]]) -> Any:
        from tiphys.service.session import open_session

        return _run_in(lambda: open_session(*self.resolve(), remark), action)


def call_server(login: SavedLogin, action: Callable[["Session"], Awaitable[Any]]) -> Any:
    from tiphys.service.through_server import open_server_session

    return _run_in(lambda: open_server_session(login.access, remark), action)


def _run_in(
    opened: Callable[[], AbstractAsyncContextManager["Session"]], action: Callable[["Session"], Awaitable[Any]]
) -> Any:
    from tiphys.host.concurrency import run

    async def connected() -> Any:
        async with opened() as session:
            return await action(session)

    return run(connected())


async def ask(
    session: "Session", function: "Callable[Concatenate[Session, P], Awaitable[T]]", *args: P.args, **kwargs: P.kwargs
) -> T:
    """Every command calls the service through this, so that it also works through a server."""
    from tiphys.service import through_server

    return await through_server.ask(session, function, *args, **kwargs)


def together(*decorators: Decorator) -> Decorator:
    """In the order that --help shows them."""
    return lambda function: functools.reduce(lambda inner, wrap: wrap(inner), reversed(decorators), function)


def connection_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes a Connection as the first argument."""

    @together(
        click.option(
            "--kubeconfig",
            type=click.Path(),
            envvar="TIPHYS_KUBECONFIG",
            help="[default: the server of `tiphys login`, $KUBECONFIG, the pod's account, or ~/.kube/config]",
        ),
        click.option("--context", "--kube-context", help="The kubeconfig context to use."),
        click.option(
            "--namespace",
            "-n",
            "--app-namespace",
            "-N",
            envvar="TIPHYS_NAMESPACE",
            help="Where the Applications are.  [default: argocd, or the pod's own]",
        ),
    )
    @functools.wraps(command)
    def wrapper(kubeconfig: str | None, context: str | None, namespace: str | None, **arguments: Any) -> Any:
        return command(Connection(kubeconfig, context, namespace), **arguments)

    return wrapper


def connected(command: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
    """Runs an async command with a Session as its first argument. What it returns is the exit code."""

    @connection_options
    @functools.wraps(command)
    def wrapper(connection: Connection, **arguments: Any) -> Any:
        return connection.call(lambda session: command(session, **arguments))

    return wrapper


def connected_to_cluster(command: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
    """Like `connected`, for a command that is about the cluster itself and never goes through a server."""

    @connection_options
    @functools.wraps(command)
    def wrapper(connection: Connection, **arguments: Any) -> Any:
        return connection.call_cluster(lambda session: command(session, **arguments))

    return wrapper


def _complete_app(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    from tiphys.service.apps import list_apps

    try:
        apps = Connection(*map(context.params.get, Connection._fields)).call(lambda session: ask(session, list_apps))
    except TiphysError:
        return []
    return [CompletionItem(app.name) for app in apps if app.name.startswith(typed)]


def _load_health_scripts(_: click.Context, __: click.Parameter, folder: Path | None) -> tuple[object, ...]:
    if not folder:
        return ()
    from tiphys.scripts.health_folder import load_health_scripts

    return load_health_scripts(folder)


def output_option(*forms: str) -> Decorator:
    return click.option("--output", "-o", type=click.Choice(forms), default=forms[0], show_default=True)


app_argument = click.argument("name", metavar="APP", shell_complete=_complete_app)
optional_app_argument = click.argument("name", metavar="[APP]", required=False, shell_complete=_complete_app)
apps_argument = click.argument("names", metavar="[APP]...", nargs=-1, shell_complete=_complete_app)
health_scripts_option = click.option(
    "--health-scripts",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    callback=_load_health_scripts,
    metavar="DIR",
    help="Lua health checks, as GROUP/KIND/health.lua.",
)
selector_option = click.option("--selector", "-l", default="", help="Choose apps by label, as in kubectl.")
timeout_option = click.option("--timeout", type=click.IntRange(0), default=0, help="Give up after this many seconds.")
refresh_options = together(
    click.option("--refresh", is_flag=True, help="Have the controller look at Git first."),
    click.option("--hard-refresh", is_flag=True, help="The same, and have it render again."),
)


async def choose_apps(
    session: "Session", names: Sequence[str], selector: str, projects: Sequence[str] = ()
) -> list["Application"]:
    from tiphys.service.apps import get_app, list_apps

    if bool(names) == bool(selector or projects):
        raise click.UsageError("either name applications, or choose them with --selector")
    if names:
        return [await ask(session, get_app, name) for name in names]
    apps = [app for app in await ask(session, list_apps, selector) if not projects or app.project in projects]
    if not apps:
        raise TiphysError(f"no application matches {selector or ', '.join(projects)}")
    return apps
