import os
import sys

import pytest

from rsmap.training.steps import batches


@pytest.mark.skipif(sys.platform != "linux", reason="other systems cannot fork safely")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_loaders_share_the_images_and_are_sent_no_copy():
    class Unpicklable:
        def __getitem__(self, index):
            return index, os.getpid()

    indexes, loaders = zip(*batches(Unpicklable(), range(1, 9, 2), 2, loaders=1), strict=True)
    assert [batch.tolist() for batch in indexes] == [[1, 3], [5, 7]]
    assert os.getpid() not in loaders[0].tolist()
