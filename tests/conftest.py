import itertools

import pytest
from hypothesis import HealthCheck, settings

from support.api import Api
from support.browser import Browser, running_browser
from support.case import Case
from support.cluster import running_cluster
from support.git import GitServer
from support.product import Server
from support.rendering import Renderer
from support.web import FileServer
from tiphys.host.certificates import write_self_signed

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def git(tmp_path_factory):
    with GitServer(tmp_path_factory.mktemp("git")) as server:
        yield server


@pytest.fixture
def files():
    with FileServer() as server:
        yield server


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """A certificate for loopback, and its key."""
    paths = [tmp_path_factory.mktemp("tls") / name for name in ("tls.crt", "tls.key")]
    write_self_signed(*paths)
    return paths


@pytest.fixture
def repo(git):
    return git.new_repo(f"repo{next(_numbers)}")


@pytest.fixture
def render(repo, tmp_path):
    renderer = Renderer(repo, tmp_path / "cache")
    yield renderer
    renderer.close()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="session")
def server(cluster, tmp_path_factory):
    cluster.install("argocd")
    running = Server(tmp_path_factory.mktemp("server"), cluster.plane.kubeconfig, "argocd")
    yield running
    running.kill()


@pytest.fixture(scope="session")
def api(cluster, server):
    return Api(server, cluster, "argocd")


@pytest.fixture
def case(cluster, git, server, tmp_path):
    """Served by the controller that all such tests share."""
    return Case(cluster, git, f"case{next(_numbers)}", "argocd", tmp_path)


@pytest.fixture
def own(cluster, git, tmp_path):
    """With an installation to itself, and no controller until `launch`."""
    name = f"case{next(_numbers)}"
    cluster.install(f"{name}-control")
    return Case(cluster, git, name, f"{name}-control", tmp_path)


@pytest.fixture
def launch(tmp_path):
    """Starts a controller for a case, each time with an empty cache."""
    started = []

    def start(case, kubeconfig=None, **options):
        kubeconfig = kubeconfig or case.cluster.plane.kubeconfig
        started.append(Server(tmp_path / f"server{len(started)}", kubeconfig, case.control_namespace, **options))
        return started[-1]

    yield start
    for running in started:
        running.kill()


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    """The driver, and the folder for its downloads."""
    home = tmp_path_factory.mktemp("firefox")
    with running_browser(home) as driver:
        yield driver, home


@pytest.fixture
def browser(firefox, api):
    """Logged in as the admin of the shared controller."""
    opened = Browser(*firefox, api.server.port)
    opened.use(api.token, "/healthz")
    yield opened
    opened.driver.set_window_size(1400, 1000)
    opened.driver.get("about:blank")  # or its stream would keep the server busy
