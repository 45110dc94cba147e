"""The dashboard: static pages that call the REST API, and the cookie that lets them."""
