import pytest
import requests

from railhook_streams.manage.access import key_digest
from tests.history.live import Customer

OWN_PAGE = {"X-Railhook-Dashboard": "1", "Sec-Fetch-Site": "same-origin"}


def call(customer, method, path, headers):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, customer.url + path, headers=headers)


def sign_in(customer, **headers):
    return call(customer, "POST", "/api/session", OWN_PAGE | {"X-API-Key": customer.key} | headers)


def cookie_of(response):
    return response.headers["Set-Cookie"].partition(";")[0]


def hide(customer, cookie, headers=OWN_PAGE):
    path = f"/api/v1/projects/{customer.project}/dlq"
    return call(customer, "DELETE", path, headers | {"Cookie": cookie}).status_code


def test_the_cookie_is_out_of_reach_of_scripts_and_holds_no_key(customer):
    cookie = sign_in(customer, Origin="https://hooks.example").headers["Set-Cookie"]
    assert {"HttpOnly", "SameSite=Strict", "Secure"} <= set(cookie.split("; "))
    assert customer.key not in cookie and key_digest(customer.key) not in cookie
    assert sign_in(customer, **{"X-API-Key": "wrong"}).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [{}, OWN_PAGE | {"Sec-Fetch-Site": "cross-site"}, OWN_PAGE | {"Sec-Fetch-Site": "same-site"}],
    ids=["a form", "another site", "another port"],
)
def test_a_session_does_nothing_for_another_page(customer, headers):
    cookie = cookie_of(sign_in(customer))
    assert (hide(customer, cookie, headers), hide(customer, cookie)) == (401, 204)


def test_a_session_opens_one_project_and_cannot_be_altered_or_used_after_signing_out(live, customer):
    other = Customer(live)
    mine, theirs = cookie_of(sign_in(customer)), cookie_of(sign_in(other))
    assert hide(other, mine) == 404
    assert hide(other, mine.replace(mine.split(".")[1], theirs.split(".")[1])) == 401
    assert hide(customer, mine.partition("=")[0] + "=é.x") == 401
    assert call(customer, "DELETE", "/api/session", OWN_PAGE | {"Cookie": mine}).status_code == 204
    assert hide(customer, mine) == 401


def test_the_page_may_load_nothing_from_elsewhere_and_cannot_be_framed(customer):
    policy = call(customer, "GET", "/", {}).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
