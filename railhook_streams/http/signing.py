"""The two signatures of a request: Railhook's `X-Signature`, and that of Standard Webhooks."""

import base64
import binascii
import hmac
from collections.abc import Sequence

_STANDARD_PREFIX = "whsec_"


def standard_secret(secret: str) -> str:
    """The `whsec_…` form that Standard Webhooks libraries take."""
    if _decoded(secret):
        return secret
    return _STANDARD_PREFIX + base64.b64encode(secret.encode()).decode()


def _decoded(secret: str) -> bytes | None:
    if not secret.startswith(_STANDARD_PREFIX):
        return None
    text = secret.removeprefix(_STANDARD_PREFIX).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return None


class Signer:
    """Holds the keyed HMAC state of `secrets`, newest first, so that each request only copies it."""

    __slots__ = ("_legacy", "_standard")

    def __init__(self, secrets: Sequence[str], scheme: str) -> None:
        self._legacy: list[hmac.HMAC] = []
        self._standard: list[hmac.HMAC] = []
        for secret in secrets:
            keyed = hmac.new(secret.encode(), digestmod="sha256")
            if scheme != "STANDARD":
                self._legacy.append(keyed)
            if scheme != "LEGACY":
                key = _decoded(secret)
                self._standard.append(hmac.new(key, digestmod="sha256") if key else keyed)

    def header_lines(self, delivery_id: bytes, body: bytes, now_ms: int) -> bytes:
        lines = b""
        if self._legacy:
            signed = b"%d.%b" % (now_ms, body)
            lines = b"X-Timestamp: %d\r\nX-Signature: t=%d" % (now_ms, now_ms)
            for keyed in self._legacy:
                lines += b",v1=" + binascii.hexlify(_digest(keyed, signed))
            lines += b"\r\n"
        if self._standard:
            now_s = now_ms // 1000
            signed = b"%b.%d.%b" % (delivery_id, now_s, body)
            lines += b"webhook-id: %b\r\nwebhook-timestamp: %d\r\nwebhook-signature:" % (delivery_id, now_s)
            for keyed in self._standard:
                lines += b" v1," + binascii.b2a_base64(_digest(keyed, signed), newline=False)
            lines += b"\r\n"
        return lines


def _digest(keyed: hmac.HMAC, signed: bytes) -> bytes:
    mac = keyed.copy()
    mac.update(signed)
    return mac.digest()
