"""Where every event is, and the ways to send one again.

A `Follower` folds Kafka's records into a `Store`, which is SQLite and only a cache; `Answers` reads it.
Whatever an operator does goes to Kafka, and reaches the store from there.
"""

BEHIND_HEADER = "X-History-Behind"
