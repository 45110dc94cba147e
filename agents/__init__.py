"""The worker: `faust -A railhook_streams.agents worker`."""

from . import delivery, probes
from .application import app

__all__ = ["app", "delivery", "probes"]
