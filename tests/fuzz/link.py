"""Fuzzes both ends of the link between sidecars, and the reader of hellos.

pip install atheris && python -m tests.fuzz.link -max_total_time=600
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sidecar.transport"]):
    from sidecar.transport.tls.hello import is_partial_hello, offers_only
    from tests.sidecar.transport.link import oracle
    from tests.sidecar.transport.tls.authority import hello


def one_input(data):
    if len(data) > 1:
        oracle.check(data[1:], data[0] % 32 + 1)
        assert not (is_partial_hello(data[1:]) and offers_only(data[1:], "spillway/1"))


with tempfile.TemporaryDirectory() as corpus:
    for number, sample in enumerate([*oracle.SAMPLES, hello("spillway/1")]):
        Path(corpus, str(number)).write_bytes(b"\x06" + sample)
    atheris.Setup([*sys.argv, "-max_len=600", corpus], one_input)
    atheris.Fuzz()
