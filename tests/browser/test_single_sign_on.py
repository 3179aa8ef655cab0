"""Logging in at an identity provider."""

import contextlib
from urllib.parse import parse_qs, urlsplit

from support.api import Api
from support.browser import Browser
from support.manifests import config
from support.sign_on import Provider, use


def test_a_user_logs_in_at_the_provider_and_reads_each_failure_on_the_login_page(firefox, own, launch):
    api = Api(launch(own), own)
    api.configure({"policy.csv": "g, ops, role:readonly"}, "argocd-rbac-cm")
    own.deploy(config("settings"))
    browser, link = Browser(*firefox, api.server.port), f"/applications/{own.name}?view=list"
    with contextlib.closing(Provider()) as provider:
        use(api, provider)
        browser.open("/healthz")
        browser.driver.delete_all_cookies()
        browser.open("/auth/callback?state=old&code=old")
        browser.shows("Single sign-on failed", "not begun in this browser", within=".login")
        browser.click("Log in with")
        browser.shows("Authorize Client")
        (state,) = parse_qs(urlsplit(browser.address).query)["state"]
        browser.open(f"/auth/callback?error=access_denied&state={state}")  # its own Deny button forgets the state
        browser.shows("Single sign-on failed", "access_denied", within=".login")

        browser.open(link)
        assert "failed" not in browser.text(".login")
        browser.click("Log in with")
        browser.click("ann-id")
        browser.shows("ann@example.test", "settings", "Synced")
        assert browser.address == link and "Sync…" not in browser.text()
        browser.click("Log out")
        browser.shows("or with a password")

    use(api, provider, clientID="another")  # so that nothing is remembered of the provider, which has stopped
    browser.open(link)
    browser.click("Log in with")
    browser.shows("Single sign-on failed", within=".login")
    assert own.name in browser.address
