"""Webhook delivery that keeps order, on Kafka.

The public Python surface is `railhook_streams.producer`, `railhook_streams.outbox` and
`railhook_streams.receiver`. Every other module is internal.
"""
