"""Config kept in a file: `syntax` reads it, `wanted` checks it, and `apply` makes Kafka match it."""
