import json
from pathlib import Path

import geopandas
import numpy as np
import pandas
import pytest
from affine import Affine
from helpers import CLASSES, csv_rows, landscape, saved_map, write_raster

import rsmap
from rsmap.analysis.estimates import Sample
from rsmap.analysis.sampling import allocate
from rsmap.core.errors import RsmapError

NAMES = np.array(["", *(land.name for land in CLASSES)], object)


def test_olofsson_and_others_worked_example(command):
    """From Good practices for estimating area and assessing accuracy of land change (2014)."""
    pixels = [200_000, 150_000, 3_200_000, 6_450_000]
    counts = [[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]]  # a row a map class
    # One pixel of 300 m for every hundred of theirs, in an equal-area projection.
    codes = np.repeat(np.arange(1, 5, dtype=np.uint8), np.array(pixels) // 100).reshape(400, 250)
    corner = Affine(300, 0, 4_300_000, 0, -300, 3_200_000)
    write_raster("map.tif", codes, "EPSG:3035", corner)
    lines = ["x,y,reference"]
    for mapped, row in enumerate(counts, 1):
        places = np.argwhere(codes == mapped)
        for (down, across), true in zip(places, np.repeat([1, 2, 3, 4], row), strict=False):
            lines.append("{},{},{}".format(*corner @ (across + 0.5, down + 0.5), true))
    Path("points.csv").write_text("\n".join(lines))
    report = json.loads(
        command("assess", "map.tif", "points.csv", "--probability-sample", "--json")[1]
    )

    def column(name):
        return [row[name] for row in report["classes"]]

    assert column("estimated_ha") == pytest.approx([21_158, 11_686, 285_770, 581_386], abs=1)
    assert column("estimated_ha_margin") == pytest.approx([6_158, 3_756, 15_510, 16_282], abs=1)
    assert np.round(column("users_accuracy"), 2).tolist() == [0.88, 0.73, 0.93, 0.96]
    assert np.round(column("users_accuracy_margin"), 2).tolist() == [0.07, 0.10, 0.04, 0.02]
    assert np.round(column("producers_accuracy"), 2).tolist() == [0.75, 0.85, 0.93, 0.96]
    assert round(report["overall_accuracy"], 2) == 0.95
    assert round(report["overall_accuracy_margin"], 2) == 0.02
    assert np.transpose(report["confusion"]).tolist() == counts

    # The producer's margins, by the paper's equation 7.
    shares, n = counts / np.sum(counts, 1, keepdims=True), np.sum(counts, 1)
    terms = np.square(pixels)[:, None] * shares * (1 - shares) / (n[:, None] - 1)
    own, producers = terms.diagonal(), np.array(column("producers_accuracy"))
    variance = own * (1 - producers) ** 2 + producers**2 * (terms.sum(0) - own)
    margins = 1.96 * variance**0.5 / (pixels @ shares)
    assert column("producers_accuracy_margin") == pytest.approx(margins, abs=1e-5)


def test_intervals_hold_the_truth_nineteen_times_in_twenty():
    rng = np.random.default_rng(0)
    hectares = np.array([700, 250, 50])
    shares = np.array([0.2, 0.5, 0.9])
    sample = Sample(np.repeat([0, 1, 2], 100), hectares)
    estimates = np.array(
        [sample.total(rng.random(300) < shares[sample.strata]) for _ in range(2000)]
    )
    assert np.mean(abs(estimates[:, 0] - hectares @ shares) < estimates[:, 1]) == pytest.approx(
        0.95, abs=0.015
    )


def test_points_go_by_area_but_no_class_gets_too_few():
    assert allocate(np.array([900, 90, 10, 0]), 500, 30).tolist() == [427, 43, 30, 0]
    assert allocate(np.array([900, 90, 10]), 60, 30).tolist() == [20, 20, 20]
    with pytest.raises(RsmapError, match="--count must be 6"):
        allocate(np.array([900, 90, 10]), 5, 30)


@pytest.fixture
def mapped():
    """A map over several tiles, and a truth in which a fifth of its forest is field."""
    codes = landscape(1100, 1200, size=100)
    codes[:50] = 0
    truth = np.where((codes == 1) & (np.arange(1200) % 5 == 0), 2, codes)
    return saved_map("m", codes), codes, truth


def pixels_of(points):
    rows, columns = (5_500_000 - points.geometry.y) // 10, (points.geometry.x - 500_000) // 10
    return rows.astype(int), columns.astype(int)


def filled_in(path, truth, **options):
    points = geopandas.read_file(rsmap.sample(path, "s.gpkg", **options)[0], layer="sample")
    return points.assign(reference=NAMES[truth[pixels_of(points)]])


def test_a_sample_is_seeded_stratified_and_even(mapped):
    path, codes, _ = mapped
    points, again, other = (
        filled_in(path, codes, seed=s, count=2000, overwrite=True) for s in (0, 0, 1)
    )
    assert points.equals(again)
    assert not points.geometry.equals(other.geometry)
    assert (points.stratum == points.reference).all()
    assert len(set(zip(*pixels_of(points), strict=True))) == 2000
    assert points.stratum[:40].nunique() == 4
    in_last_tiles = np.mean(pixels_of(points)[1] >= 1024)
    assert in_last_tiles == pytest.approx(176 / 1200, abs=0.025)


def test_a_filled_in_sample_corrects_the_areas(mapped, command):
    path, _, truth = mapped
    points = filled_in(path, truth, count=1500)
    points.loc[1200:, "reference"] = None  # the rest is not done yet
    points.to_crs(4326).to_file("done.shp")
    status, printed, _ = command("assess", path.parent, "done.shp")
    assert (status, "1,200 points" in printed) == (0, True)
    rows = csv_rows("m_assessment/accuracy.csv")
    true_hectares = np.bincount(truth.ravel())[1:] / 100 / 0.9996**2
    for row, hectares in zip(rows[:2], true_hectares, strict=False):
        margin = float(row["estimated_ha_margin"])
        assert (
            abs(float(row["estimated_ha"]) - hectares)
            < margin
            < abs(float(row["mapped_ha"]) - hectares)
        )


def test_merged_classes_keep_the_samples_own_strata(mapped):
    path, _, truth = mapped
    points = filled_in(path, truth, count=400, min_per_class=100)
    whole = rsmap.assess(path, points).classes
    points["reference"] = points.reference.replace({"field": "open", "town": "open"})
    merged = rsmap.assess(path, points, match="field=open, town=open").classes
    assert [row["class_name"] for row in merged] == ["forest", "open", "water"]
    assert merged[1]["estimated_ha"] == pytest.approx(
        whole[1]["estimated_ha"] + whole[2]["estimated_ha"]
    )


def test_work_is_never_overwritten_and_added_points_are_refused(mapped):
    path, _, truth = mapped
    points = filled_in(path, truth)
    points.to_file("done.gpkg")
    with pytest.raises(RsmapError, match="has been filled in"):
        rsmap.sample(path, "done.gpkg", overwrite=True)
    points.loc[3, ["stratum", "stratum_ha"]] = None
    with pytest.raises(RsmapError, match=r"Row 4 .* added by hand"):
        rsmap.assess(path, points)


def test_an_unchecked_class_is_named_and_not_measured(mapped, caplog):
    path, _, truth = mapped
    points = filled_in(path, truth)
    points.loc[points.stratum == "town", "reference"] = ""
    town = rsmap.assess(path, points).classes[2]
    assert (town["users_accuracy"], town["producers_accuracy"], town["estimated_ha"]) == (None,) * 3
    assert "mapped as town" in caplog.text


def test_a_sample_does_not_serve_a_part_of_its_map(mapped):
    path, codes, truth = mapped
    with pytest.raises(RsmapError, match="a larger map"):
        rsmap.assess(saved_map("half", codes[:500]), filled_in(path, truth))


def test_a_lone_point_widens_only_what_it_bears_on():
    sample, first = Sample(np.array([0, 0, 0, 1]), np.array([10, 90])), np.arange(4) < 3
    assert sample.ratio(first, first) == (1, 0)
    assert sample.total(first).margin == pytest.approx(1.96 * 45)


@pytest.fixture
def small():
    """A map, and its sample filled in so that half of the forest is field."""
    codes = landscape(80, 80, size=20)
    path = saved_map("m", codes)
    return path, filled_in(path, np.where((codes == 1) & (np.arange(80) < 40), 2, codes), count=120)


def test_copied_points_count_once(small, caplog):
    path, points = small
    copied = pandas.concat([points, *[points[points.reference == points.stratum]] * 3])
    assert rsmap.assess(path, copied).as_dict() == rsmap.assess(path, points).as_dict()
    assert "copies of others" in caplog.text
    other = "town" if points.reference[0] == "water" else "water"
    with pytest.raises(RsmapError, match=r"different classes \(row 1, 121\)"):
        rsmap.assess(path, pandas.concat([points, points[:1].assign(reference=other)]))


def test_moved_points_are_refused_even_within_their_class(small):
    path, points = small
    right = rsmap.assess(path, points).as_dict()
    nudged = points.set_geometry(points.translate(3, -4)).to_crs(4326)
    assert rsmap.assess(path, nudged).as_dict() == right
    points.loc[6, "geometry"] = points.translate(10 if pixels_of(points)[1][6] < 40 else -10)[6]
    with pytest.raises(RsmapError, match=r"not where they were drawn: 1 \(row 7\)"):
        rsmap.assess(path, points)


def test_a_sample_with_no_record_of_its_places_is_checked_by_its_strata(small):
    path, points = small
    points = points.drop(columns="drawn_at")
    other_map = saved_map("other", landscape(80, 80, seed=1))
    assert (
        rsmap.assess(other_map, points).overall_accuracy
        < rsmap.assess(path, points).overall_accuracy
    )
    wrong = points.reference != points.stratum
    points.loc[wrong, "geometry"] = points[points.stratum == "field"].geometry.iloc[0]
    with pytest.raises(RsmapError, match=f"not where they were drawn: {wrong.sum()} "):
        rsmap.assess(path, points)


def test_deleted_points_are_named(small, caplog):
    path, points = small
    rsmap.assess(path, points[:100])
    assert "deleted" not in caplog.text
    rsmap.assess(path, points.drop([3, 9]))
    assert "deleted from the layer given as REFERENCE: 2" in caplog.text
