"""Whole scenes on workers. These run in this process, so that a test can watch them."""

import json
import logging
from pathlib import Path

import pytest
from distributed import LocalCluster
from helpers import (
    PIXEL_HEAD,
    assert_same_results,
    colour_weights,
    landscape,
    shifted,
    statuses,
    write_scene,
)
from servers import SECRET

from rsmap.archive import destination, scene_result
from rsmap.archive.destination import RUN, destination_at, destination_of
from rsmap.core.errors import OutputError


@pytest.fixture(scope="module")
def scheduler():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    loopback |= {"worker_dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **loopback) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def scenes():
    for number, name in enumerate("ab"):
        write_scene(f"in/{name}.tif", landscape(150, 500, seed=number), transform=shifted(number))
    return "in"


@pytest.fixture
def not_here(monkeypatch):
    monkeypatch.setattr("rsmap.archive.scenes.make_result", None)


def test_a_worker_needs_neither_the_weights_file_nor_those_of_the_options(
    batch, scenes, scheduler, weights, monkeypatch, network, not_here
):
    seen = set()

    def load(description):
        seen.add((description.weights.path, description.weights.path.read_bytes()))
        Path("groups.csv").unlink(missing_ok=True)
        return network

    monkeypatch.setattr("rsmap.runtime.Network.load", load)
    Path("groups.csv").write_text("class,group\nforest,a\nfield,a\ntown,b\nwater,b\n")
    assert statuses(batch("in/a.tif", scheduler=scheduler, reclass="groups.csv")) == ["done"]
    ((path, content),) = seen
    assert (content, path.exists()) == (weights.read_bytes(), False)
    item = json.loads(next(Path("out").glob("a-*/a_item.json")).read_bytes())
    assert item["properties"]["rsmap:weights"] == weights.name


@pytest.mark.parametrize("head", [{}, PIXEL_HEAD], ids=["dense", "pixel"])
def test_workers_that_have_another_folder_of_that_name_give_the_same_results(
    batch, scenes, scheduler, monkeypatch, caplog, head
):
    caplog.set_level("INFO", "rsmap")
    options = {"weights": colour_weights(Path("w"), **head), "block_size": 1}
    batch(scenes, output="alone", **options)
    (theirs := Path("theirs", RUN)).parent.mkdir(parents=True)
    theirs.write_text("another run")
    monkeypatch.setattr(destination, "destination_at", lambda _: destination_at("theirs"))
    batch(scenes, scheduler=scheduler, **options)
    assert_same_results("alone", "out")
    assert caplog.text.count("A worker cannot write in") == 1
    assert [path for path in Path("theirs").rglob("*") if path.is_file()] == [theirs]


def test_the_progress_of_a_scene_on_a_worker_is_reported(batch, scenes, scheduler, not_here):
    counts = []
    batch(scenes, scheduler=scheduler, block_size=1, progress=lambda *own: counts.append(own))
    mapping = [done for stage, done, _ in counts if stage == "Mapping"]
    assert mapping == sorted(mapping)
    assert mapping[-1] == 200
    assert any(done % 100 for done in mapping)


def test_one_large_scene_is_spread_over_the_workers(batch, scenes, scheduler, monkeypatch):
    monkeypatch.setattr("rsmap.archive.scenes.on_worker", None)
    assert statuses(batch("in/a.tif", scheduler=scheduler, block_size=1)) == ["done"]


def test_a_worker_publishes_nothing_once_its_run_has_ended(batch, scheduler, monkeypatch, not_here):
    write_observed = scene_result._write_observed

    def as_another_run_starts(*arguments):
        write_observed(*arguments)
        Path("out", RUN).write_text("the next run")

    monkeypatch.setattr(scene_result, "_write_observed", as_another_run_starts)
    (row,) = batch(write_scene("a.tif", landscape(50, 50)), scheduler=scheduler).rows
    assert "has ended" in row.cause
    assert not list(Path("out").glob("a-*"))


@pytest.mark.parametrize("output", ["out", "s3://scenes/maps"])
def test_a_ticket_is_void_in_the_next_run(s3, server, monkeypatch, output):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.upstream)
    with (first := destination_at(output)).locked():
        workers = destination_of(first.ticket())
        workers.check_run()
    with (second := destination_at(output)).locked():
        second.ticket()
        with pytest.raises(OutputError, match="has ended"):
            workers.check_run()


def test_workers_write_to_s3_and_go_on_from_each_others_blocks(
    batch, scenes, scheduler, s3, server, monkeypatch, network, not_here
):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.upstream)
    monkeypatch.setattr(scene_result, "UPLOAD_SECONDS", 0)
    options = {"output": "s3://scenes/maps", "scheduler": scheduler, "block_size": 1}
    with monkeypatch.context() as dying:
        dying.setattr(scene_result, "save_scene", None)
        assert statuses(batch(scenes, **options)) == ["failed"] * 2
    monkeypatch.setenv("RSMAP_CACHE", "another machine")
    network.chips.clear()
    archive = batch(scenes, **options)
    assert (statuses(archive), network.chips) == (["done"] * 2, [])
    assert archive.areas().area_ha.sum() == pytest.approx(150 * 650 / 100, rel=2e-3)
    assert not [key for key in s3.find("scenes/maps") if "/scores/" in key or "/scratch/" in key]


def test_a_crash_on_a_worker_logs_no_secret(batch, scenes, scheduler, server, monkeypatch, caplog):
    def crash(job, *_):
        raise ValueError(job.scene.pieces, url)

    url = f"{server.url}/in/a.tif?X-Amz-Signature={SECRET}"
    monkeypatch.setattr(scene_result, "make_result", crash)
    monkeypatch.setattr(logging.getLogger("distributed.worker"), "handlers", [caplog.handler])
    caplog.set_level("WARNING", "distributed.worker")
    (row,) = batch(url, scheduler=scheduler).rows
    assert "ValueError" in row.cause
    assert "Compute Failed" in caplog.text
    assert SECRET not in caplog.text + row.cause
