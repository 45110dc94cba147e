"""Checks that a request was signed with the endpoint's secret, and recently."""

import base64
import contextlib
import hmac
import re
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from railhook_streams.receiver.delivery import Delivery, InvalidRequest, read_deliveries, required

_TIMESTAMP = re.compile(r"[0-9]{1,16}")


class _Claim(NamedTuple):
    """What a request says of itself under one scheme."""

    request_id: str
    signed_at_s: float
    prefix: str
    """Signed together with the body."""
    signatures: list[str]
    encode: Callable[[bytes], bytes]


def verify(
    headers: Mapping[str, str],
    body: bytes,
    secrets: str | Iterable[str],
    *,
    tolerance_s: float = 300,
    allow_legacy: bool = False,
    now: float | None = None,
) -> list[Delivery]:
    """Returns the request's deliveries in order: one, or the members of a batch.

    `body` is the raw bytes. Each of `secrets` is an endpoint's `secret` or its `standardWebhooksSecret`.
    `allow_legacy` accepts a request that has only `X-Signature`. That does not cover the delivery's id,
    so whoever copies such a request can send it again as a new one until `tolerance_s` has passed.

    Raises InvalidRequest.
    """
    if not isinstance(body, bytes | bytearray | memoryview):
        raise TypeError(f"The body is a {type(body).__name__}. Pass the request's raw bytes, unparsed.")
    keys = _keys([secrets] if isinstance(secrets, str) else list(secrets))
    lowered = {name.lower(): value for name, value in headers.items()}
    claim = _claim(lowered, allow_legacy)
    if not _is_signed(claim, body, keys):
        raise InvalidRequest(
            "The signature does not match. Check the secret, and that the body is unchanged."
        )
    age_s = (time.time() if now is None else now) - claim.signed_at_s
    if not abs(age_s) <= tolerance_s:
        raise InvalidRequest(
            f"The request was signed {abs(age_s):.0f} s {'ago' if age_s > 0 else 'from now'}; "
            f"the tolerance is {tolerance_s:g} s. Check both clocks."
        )
    return read_deliveries(claim.request_id, lowered, bytes(body))


def _keys(secrets: list[str]) -> list[bytes]:
    keys = [secret.encode() for secret in secrets]
    for secret in secrets:
        if secret.startswith("whsec_"):
            with contextlib.suppress(ValueError):
                keys.append(base64.b64decode(secret.removeprefix("whsec_") + "=="))
    if not secrets or not all(secrets):
        raise ValueError("A secret is missing or empty, which would let anyone sign a request.")
    return [key for key in keys if key]


def _claim(headers: Mapping[str, str], allow_legacy: bool) -> _Claim:
    if "webhook-signature" in headers:
        return _standard_claim(headers)
    if "x-signature" not in headers:
        raise InvalidRequest("The request has neither a webhook-signature nor an x-signature header.")
    if not allow_legacy:
        raise InvalidRequest(
            "The request has only the legacy signature, which does not cover the delivery's id. "
            "Set the endpoint's signatureScheme to BOTH or STANDARD, or pass allow_legacy=True."
        )
    return _legacy_claim(headers)


def _standard_claim(headers: Mapping[str, str]) -> _Claim:
    request_id, seconds = required(headers, "webhook-id"), required(headers, "webhook-timestamp")
    if "." in request_id:  # It would let the signed text be split into another id, time and body.
        raise InvalidRequest("The webhook-id header is not a delivery's id.")
    signatures = _values("v1,", headers["webhook-signature"].split())
    return _Claim(request_id, _timestamp(seconds), f"{request_id}.{seconds}.", signatures, base64.b64encode)


def _legacy_claim(headers: Mapping[str, str]) -> _Claim:
    items = [item.strip() for item in headers["x-signature"].split(",")]
    ms = next(iter(_values("t=", items)), "")
    request_id = required(headers, "x-delivery-id")
    return _Claim(request_id, _timestamp(ms) / 1000, f"{ms}.", _values("v1=", items), _hex)


def _is_signed(claim: _Claim, body: bytes, keys: list[bytes]) -> bool:
    signed = claim.prefix.encode(errors="replace") + body
    expected = [claim.encode(hmac.digest(key, signed, "sha256")) for key in keys]
    offered = [signature.encode(errors="replace") for signature in claim.signatures]
    return any(hmac.compare_digest(ours, theirs) for ours in expected for theirs in offered)


def _values(label: str, items: list[str]) -> list[str]:
    return [item.removeprefix(label) for item in items if item.startswith(label)]


def _timestamp(text: str) -> int:
    if not _TIMESTAMP.fullmatch(text):
        raise InvalidRequest("The signature's timestamp is missing or not a whole number.")
    return int(text)


def _hex(digest: bytes) -> bytes:
    return digest.hex().encode()
