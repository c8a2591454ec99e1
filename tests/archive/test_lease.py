"""The lease that keeps two machines from writing under one S3 prefix."""

import threading

import pytest

from rsmap.archive.destination import destination_at
from rsmap.core.errors import OutputError

LEASE = "scenes/maps/.rsmap-batch/lease"


@pytest.fixture
def bucket(s3, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.upstream)
    return destination_at("s3://scenes/maps")


def test_the_lease_of_a_killed_run_is_waited_out(s3, bucket, monkeypatch):
    monkeypatch.setattr("rsmap.archive.destination.LEASE_SECONDS", 3)
    bucket.exists("anything")  # so that the lease is fresh when it is met
    s3.pipe(LEASE, b"a killed machine")
    with bucket.locked():
        assert s3.cat(LEASE) != b"a killed machine"


def test_a_lease_that_is_renewed_refuses_the_run(s3, bucket):
    s3.pipe(LEASE, b"a live machine")
    ended = threading.Event()

    def renew():
        while not ended.wait(0.3):
            s3.pipe(LEASE, b"a live machine")

    (renewing := threading.Thread(target=renew)).start()
    try:
        with pytest.raises(OutputError, match="Another batch"), bucket.locked():
            pass
    finally:
        ended.set()
        renewing.join()
    assert s3.cat(LEASE) == b"a live machine"
