"""For services that receive webhooks: verify a request, and apply each delivery once."""

from railhook_streams.receiver.delivery import Delivery, InvalidRequest
from railhook_streams.receiver.inbox import Inbox
from railhook_streams.receiver.signatures import verify

__all__ = ["Delivery", "Inbox", "InvalidRequest", "verify"]
