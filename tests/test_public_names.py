import rsmap

FUNCTIONS = "assess batch change classify create_model inspect sample teach train zone_areas"


def test_dir_lists_the_public_names_and_nothing_else():
    assert dir(rsmap) == ["Result", "RsmapError", *FUNCTIONS.split()]
    assert [getattr(rsmap, name).__name__ for name in dir(rsmap)] == dir(rsmap)
