"""What a released version stored still opens. Each archive in released/ was written by the commit in its name.

It holds a store from `convert`, and the work directory and pickles of four selectors fitted to that store's values.
"""

import pickle
import shutil
from pathlib import Path

import pytest
from helpers import dense, disagreement, shared
from numpy.testing import assert_array_equal
from sklearn.base import clone

from ufs_scale import SpectralPanel, read


@pytest.fixture(params=sorted(Path(__file__).with_name("released").glob("*.zip")), ids=lambda path: path.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return dense(read(tmp_path / "counts.zarr").to_dask()), pickle.loads((tmp_path / "selectors.pickle").read_bytes())


def test_pickled_selectors_transform_and_fit_again(stored):
    X, selectors = stored
    for selector in selectors.values():
        assert_array_equal(selector.transform(X), X[:, selector.ranking_ <= 10])
        same_model = {"structure": "pilot"} if isinstance(selector, SpectralPanel) else {}
        again = clone(selector).set_params(**same_model).fit(X)
        if hasattr(selector, "as_printed"):  # the papers' methods have another start and another stop
            assert shared(again, selector) >= 8
            continue
        assert_array_equal(again.get_support(), selector.get_support())
        assert disagreement(selector.raw_scores_, again.raw_scores_) < 1e-3


def test_another_versions_work_directory_is_ignored_and_kept(stored):
    X, selectors = stored
    before = {path: path.read_bytes() for path in Path("work").rglob("*") if path.is_file()}
    selector = clone(next(iter(selectors.values()))).set_params(work_dir="work").fit(X)
    assert not any(cost["reused"] for cost in selector.stages_.values())
    assert before
    assert {path: path.read_bytes() for path in before} == before
