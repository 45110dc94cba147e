"""A real package, or the `tests` that the `railhook` client installs would be imported in its place."""
