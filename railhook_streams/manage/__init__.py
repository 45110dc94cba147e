"""Projects, keys, endpoints and subscriptions: the one layer under the API, dashboard and CLI."""
