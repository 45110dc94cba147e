"""Requests signed by the Standard Webhooks library, so that the kit is not its own judge."""

import json
from datetime import UTC, datetime

from standardwebhooks import Webhook

SECRET = "test_secret_key_12345"


def signed(body, id="delivery-1", **headers):
    now = datetime.now(UTC)
    return {
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(SECRET.encode()).sign(id, now, body.decode()),
        "X-Event-Id": "evt-1",
        "X-Event-Type": "order.paid",
    } | {name.replace("_", "-"): value for name, value in headers.items()}


def member(id, data, **more):
    fields = {"deliveryId": id, "eventId": f"evt-{id}", "type": "order.paid", "sequenceNumber": 1} | more
    return json.dumps(fields).encode()[:-1] + b',"data":' + data + b"}"


def batch(*members):
    body = b"[" + b",".join(members) + b"]"
    return signed(body, f"batch-of-{len(members)}", X_Batch_Size=str(len(members))), body
