"""A server as a real process on loopback, with a client for it."""

import subprocess
from contextlib import contextmanager

import httpx

from benchmarks.serving import served
from tests.support import clusters

VECTOR = clusters().queries[0].tolist()


@contextmanager
def client_of(*arguments, log=subprocess.DEVNULL, **environment):
    with (
        served(*arguments, log=log, **environment) as (url, process),
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        client.process = process
        yield client
