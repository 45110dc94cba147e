from tests.history.live import customer, live  # noqa: F401
