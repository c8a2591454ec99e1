"""The manual's figures for composites and change. `pytest -n0 -s` prints them."""

from runpy import run_path

import numpy as np
import pytest
from helpers import read

import rsmap
from rsmap.analysis.change_map import UNCERTAIN


def shares_of_change(before, after):
    """Which pixels changed, and the shares of the mapped ground that are changed and uncertain."""
    files, _ = rsmap.change(before, after, overwrite=True)
    codes = read(files[0])
    mapped = codes[codes > 0]
    return codes > UNCERTAIN, np.mean(mapped > UNCERTAIN), np.mean(mapped == UNCERTAIN)


def test_odd_and_even_dates_each_give_a_whole_map_and_agree(test_data):
    dates = sorted((test_data / "scenes" / "dates" / "lazio").glob("*.tif"))
    assert len(dates) == 12
    halves = rsmap.classify(dates[0::2]), rsmap.classify(dates[1::2])
    odd, even = (half.landcover.to_numpy() for half in halves)
    covered, agreed = min(np.mean(odd > 0), np.mean(even > 0)), np.mean((odd == even) & (odd > 0))
    _, changed, uncertain = shares_of_change(*halves)
    print(f"{covered=:.2%} {agreed=:.1%} {changed=:.2%} {uncertain=:.2%}")
    assert covered >= 0.999
    if agreed < 0.92:
        pytest.xfail(f"they agree on {agreed:.1%}, short of 92%: see docs/dates.md")


def test_a_fortnight_shows_no_change(test_data):
    folder = test_data / "scenes" / "dates" / "cadiz"
    maps = (rsmap.classify(folder / f"S2_L2A_2018{day}.tif") for day in ("0721", "0805"))
    _, changed, uncertain = shares_of_change(*maps)
    print(f"{changed=:.2%} {uncertain=:.2%}")
    assert uncertain < 0.03
    assert changed < 0.003
    if changed >= 0.002:
        pytest.xfail(f"{changed:.2%} is changed, over 0.2%: see docs/measuring.md")


def test_small_clearings_are_found(test_data, tmp_path):
    scorer = run_path(str(test_data / "tools" / "score_maps.py"))
    bands = scorer["virginia_bands"](scorer["NINE"])
    before = scorer["write_reflectance"](tmp_path / "before.tif", *bands)
    after, cleared = scorer["cleared_virginia"](tmp_path / "after.tif")
    changed, *_ = shares_of_change(rsmap.classify(before), rsmap.classify(after))
    found, right = changed[cleared].mean(), cleared[changed].mean()
    print(f"{found=:.1%} {right=:.1%} of {cleared.sum() / 100} ha")
    assert found > 0.8
    if found < 0.85:
        pytest.xfail(f"{found:.1%} is found, short of 85%: see docs/measuring.md")
