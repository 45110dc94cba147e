"""For services that send webhooks: add an event in the transaction that changes the data.

Only `add`, `add_async` and `SCHEMA` are public. The modules in this package are the relay's.
"""

from railhook_streams.outbox.writer import SCHEMA, add, add_async

__all__ = ["SCHEMA", "add", "add_async"]
