from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from railhook_streams.http.urls import InvalidUrl, parse_url, split_password


@pytest.mark.parametrize(
    ("url", "server", "path"),
    [
        ("https://Example.test", "example.test", "/"),
        ("HTTP://example.test:80?a=1#fragment", "example.test", "/?a=1"),
        ("https://example.test:80/a/../b//c?", "example.test:80", "/a/../b//c?"),
        ("http://bücher.test/ü?q=%zz", "xn--bcher-kva.test", "/%C3%BC?q=%zz"),
        ("http://faß.test/", "xn--fa-hia.test", "/"),
        ("http://my_service.test./", "my_service.test.", "/"),
        ("http://[0:0::1]:8080/", "[::1]:8080", "/"),
        ("http://0x7f.1./", "127.0.0.1", "/"),
        ("http://a@b:c@example.test/@x", "example.test", "/@x"),
    ],
)
def test_the_host_is_made_canonical_and_the_path_is_kept(url, server, path):
    parsed = parse_url(url)
    assert (parsed.origin.authority, parsed.path) == (server, path)


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("a..test", "not a valid name"),
        ("a" * 64 + ".test", "1 to 63"),
        ("a." * 130 + "test", "at most 253"),
        ("ü..test", "not a valid name"),
        ("%31%32%37.test", "not a valid name"),
        ("1.2.3.4.5", "not an IPv4 address"),
        ("/path", "no host"),
        ("a.test:0", "port"),
        ("a.test:65536", "port"),
        ("a.test:http", "port"),
        ("::1", "brackets"),
        ("[fe80::1%25eth0]", "no zone"),
        ("a.test\\@b.test", "backslash"),
        ("a.test/x\r\nHost: b", "control character"),
        ("a.test/x y", "space"),
        ("a.test/" + "x" * 2048, "limit is 2048"),
    ],
)
def test_a_refusal_names_the_cause_and_not_the_password(rest, cause):
    with pytest.raises(InvalidUrl, match=cause) as refusal:
        parse_url(f"https://user:hunter2@{rest}")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("url", ["", "ftp://a.test", "a.test/x", "file:///etc/hosts", "http:/a.test"])
def test_only_http_and_https_are_taken(url):
    with pytest.raises(InvalidUrl, match="must start with http"):
        parse_url(url)


@pytest.mark.parametrize(
    ("url", "rest", "password"),
    [
        ("https://user:p%40ss@a.test/x?y=a:b@c", "https://user@a.test/x?y=a:b@c", "p%40ss"),
        ("https://user:p@s:s@a.test", "https://user@a.test", "p@s:s"),
        ("https://:token@a.test", "https://@a.test", "token"),
        ("https://user@a.test:8443/a:b@c", "https://user@a.test:8443/a:b@c", None),
        ("nonsense", "nonsense", None),
    ],
)
def test_only_the_password_is_split_off(url, rest, password):
    assert split_password(url) == (rest, password)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*"a0.:@/[]%?#ü。\\-", "xn--", "0x", "::1", ".test"]) | st.text(max_size=1)))
def test_any_text_is_refused_or_is_safe_on_the_wire(pieces):
    with suppress(InvalidUrl):
        url = parse_url("http://" + "".join(pieces))
        wire = url.origin.authority + url.path
        assert wire.isascii() and wire.isprintable() and " " not in wire
        assert parse_url(f"http://{wire}")[:2] == url[:2]
