"""gRPC, gRPC-web and REST on one port."""


def test_the_client_and_rest_get_the_version_and_the_apps(api):
    assert "+tiphys" in api.argocd("version")
    assert "+tiphys" in api.argocd("version", "--grpc-web")
    assert api.rest("GET", "applications")[0] == 200
    assert "NAME" in api.argocd("app", "list")
