"""Real brokers, processes and receivers for tests, benchmarks and demos."""

from tests.support.broker import Broker, Cluster, local_kafka
from tests.support.machine import ROOT, free_port, require, until, wait_until
from tests.support.process import Process, Service
from tests.support.receiver import Answer, Received, Receiver
from tests.support.stack import API_KEY, SECRET, Stack

__all__ = [
    "API_KEY",
    "ROOT",
    "SECRET",
    "Answer",
    "Broker",
    "Cluster",
    "Process",
    "Received",
    "Receiver",
    "Service",
    "Stack",
    "free_port",
    "local_kafka",
    "require",
    "until",
    "wait_until",
]
