"""Nothing is lost when a store is replaced, no secret is shown, and a service's failure is named as such."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path, PureWindowsPath
from traceback import format_exception

import anndata
import numpy as np
import pytest
import writers
from botocore.exceptions import ClientError, NoCredentialsError
from helpers import command, dense, refusal
from numpy.testing import assert_array_equal
from s3fs import S3FileSystem
from s3fs.errors import translate_boto_error

from ufs_scale import InputError, SpectralPanel, read
from ufs_scale._messages import masked
from ufs_scale.blocked import storage

OLD = np.random.default_rng(0).poisson(3, (60, 40))
NEW = OLD[::-1] + 1

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    if request.param == "s3":
        request.getfixturevalue("s3")
        return f"s3://bucket/{tmp_path.name}"
    return (tmp_path / "stores").as_posix()


@pytest.fixture
def inputs(tmp_path):
    (tmp_path / "stores").mkdir()
    return [writers.h5ad(X, tmp_path, name=name) for X, name in ((OLD, "old.h5ad"), (NEW, "new.h5ad"))]


def put(url, content):
    with storage.open_file(url, "wb") as file:
        file.write(content)


def whole_stores(folder):
    """Return the values of every store that opens. One that opens must be whole."""
    found = []
    for name in storage.names_in(folder):
        if storage.exists(f"{folder}/{name}/zarr.json"):
            found.append(dense(read(f"{folder}/{name}").to_dask()))
            assert np.array_equal(found[-1], OLD) or np.array_equal(found[-1], NEW)
    return found


@pytest.mark.filterwarnings("ignore:Object at")
def test_overwriting_keeps_the_users_own_files(folder, inputs):
    store, own = f"{folder}/x[1].zarr", ("README.md", "notes/2026", "X/how.txt", "backup.zarr/zarr.json")
    assert command("convert", inputs[0], store).exit_code == 0
    for name in own:
        put(f"{store}/{name}", b"mine")
    assert command("convert", inputs[1], store, "--overwrite").exit_code == 0
    assert_array_equal(dense(read(store).to_dask()), NEW)
    assert {name for name, file in storage.files_under(store).items() if file["size"] == 4} == set(own)
    assert storage.names_in(folder) == ["x[1].zarr"]


@pytest.mark.parametrize("ending", [SystemExit(143), OSError(5, "The service failed")], ids=["signal", "error"])
def test_a_whole_store_is_left_wherever_overwriting_is_cut_short(ending, folder, inputs, monkeypatch):
    store, is_local = f"{folder}/x.zarr", storage.is_local(folder)
    command("convert", inputs[0], store)
    for method, step in [("rename", 0), ("rename", 1)] if is_local else [("_rm_file", 5), ("_cp_file", 5)]:
        owner, calls = Path if is_local else S3FileSystem, count()
        real = getattr(owner, method)

        def fails_once(*arguments, real=real, calls=calls, step=step, **options):
            if next(calls) == step:
                raise ending
            return real(*arguments, **options)

        with monkeypatch.context() as patch:
            if is_local:
                patch.setattr(owner, method, fails_once)
            else:
                fs, name = storage.located(store)[0], method.lstrip("_")
                patch.setattr(fs, name, partial(fails_once, real=getattr(fs, name)))
            result = command("convert", inputs[1], store, "--overwrite")
        assert result.exit_code
        assert "whole new store" in result.stderr
        assert whole_stores(folder)
        assert not is_local or np.array_equal(dense(read(store).to_dask()), OLD)
    assert command("convert", inputs[1], store, "--overwrite").exit_code == 0
    assert_array_equal(dense(read(store).to_dask()), NEW)


def test_no_bucket_is_created(s3, inputs):
    for flags in (("--work-dir", "s3://buckte/w"), ("-o", "s3://buckte/g.tsv"), ("--report", "s3://buckte/r.html")):
        assert "does not exist" in refusal("select", inputs[0], *flags)
    assert "bucket does not exist" in refusal("convert", inputs[0], "s3://buckte/x.zarr")
    assert s3.ls("", refresh=True) == ["bucket"]


def test_a_name_is_no_pattern_and_a_new_file_is_seen(folder, inputs):
    put(f"{folder}/p1.tsv", b"mine")
    assert storage.names_in(folder) == ["p1.tsv"]
    assert "does not exist" in refusal("select", f"{folder}/a[1].h5ad")
    put(f"{folder}/a[1].h5ad", inputs[0].read_bytes())
    assert command("select", f"{folder}/a[1].h5ad", "-o", f"{folder}/p[1].tsv").exit_code == 0
    assert storage.names_in(folder) == ["a[1].h5ad", "p1.tsv", "p[1].tsv"]


@contextmanager
def answering(operations, error):
    real = S3FileSystem._call_s3

    async def call(fs, method, *arguments, **options):
        if method in operations:
            raise error
        return await real(fs, method, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(S3FileSystem, "_call_s3", call)
        patch.setattr(S3FileSystem, "retries", 1)
        yield


def status(number, code):
    answer = {"Error": {"Code": code, "Message": code}, "ResponseMetadata": {"HTTPStatusCode": number}}
    return translate_boto_error(ClientError(answer, "GetObject"))


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (status(403, "AccessDenied"), "access was denied"),
        (status(503, "SlowDown"), "busy or cannot be reached"),
        (NoCredentialsError(), "no credentials"),
    ],
)
def test_a_failing_service_is_not_called_damage(error, cause, s3, inputs):
    s3.put_file(str(inputs[0]), "bucket/served.h5ad")
    command("convert", inputs[0], "s3://bucket/served.zarr")
    for operations in (["get_object"], ["get_object", "head_object", "put_object"]):
        with answering(operations, error):
            assert cause in refusal("select", "s3://bucket/served.h5ad")
            assert cause in refusal("select", "s3://bucket/served.zarr")
    with answering(["put_object"], error):
        assert cause in refusal("select", inputs[0], "-o", "s3://bucket/genes.tsv")
        assert cause in refusal("select", inputs[0], "--work-dir", "s3://bucket/work")


def test_files_are_read_from_a_bucket_that_cannot_be_listed(s3, inputs, tmp_path, monkeypatch):
    async def denied(*_, **__):
        raise PermissionError("Access Denied")

    s3.put_file(str(inputs[0]), "bucket/closed/x.h5ad")
    s3.put(f"{writers.tenx_folder(OLD, tmp_path)}/", "bucket/closed", recursive=True)
    monkeypatch.setattr(S3FileSystem, "_lsdir", denied)
    with answering(["list_objects_v2"], status(403, "AccessDenied")):
        for name in ("x.h5ad", "matrix.mtx.gz"):
            matrix = read(f"s3://bucket/closed/{name}")
            assert matrix.feature_names.tolist() == writers.names(OLD)
            assert_array_equal(dense(matrix.to_dask()), OLD)


@pytest.fixture
def host(tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            return self.send_error(int(self.path[1:4])) if self.path[1:4].isdecimal() else super().send_head()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_no_secret_is_shown_or_stored(host, cells, tmp_path):
    table = cells.to_anndata()[:150].to_df()
    table[:75].to_csv(tmp_path / "a.csv")
    table[75:].to_csv(tmp_path / "b.csv")
    (tmp_path / "base.txt").write_text("gene3\n")
    urls = [f"http://me:hunter2@{host}/a.csv", f"http://{host}/b.csv?X-Amz-Signature=hunter2&x=1"]
    flags = "--features-in", "columns"
    more = "--include", f"http://me:hunter2@{host}/base.txt", "--batch-key", "file", "--no-refit", "-n", 9
    runs = [command("select", *urls, *flags, *more, "--report", "r.html"), command("convert", *urls, "x.zarr", *flags)]
    assert [run.exit_code for run in runs] == [0, 0]
    files = anndata.read_zarr("x.zarr").obs["file"]
    assert files.value_counts().tolist() == [75, 75]
    shown = [*(run.output for run in runs), Path("r.html").read_text("utf-8"), *files]
    shown += [repr(read(urls[0], features_in="columns")), repr(SpectralPanel(include=urls[0]))]
    for name, cause in (("absent.csv", "does not exist"), ("403.csv", "denied"), ("503.h5ad", "busy")):
        with pytest.raises(InputError, match=cause) as error:
            read(f"http://me:hunter2@{host}/{name}?sig=hunter2")
        shown += format_exception(error.type, error.value, None)
    assert "hunter2" not in "".join(shown)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3://KEY:a/b+c@d@bucket/x", "s3://***@bucket/x"),
        ("at https://token@host/a.csv?sv=1&sig=x%3D, or", "at https://***@host/a.csv?***, or"),
        ("zip://::ftp://me:it's@host/x.zip", "zip://::ftp://***@host/x.zip"),
        ("http://host:80/a@b.csv and IG? or me@home", "http://host:80/a@b.csv and IG? or me@home"),
    ],
)
def test_masking(text, expected):
    assert masked(text) == expected


def test_no_message_is_longer_than_a_screen(inputs, tmp_path):
    (tmp_path / "genes.txt").write_text("g0\n" + "".join(f"{'Z' * 200}{i}\n" for i in range(3_000)))
    assert len(message := refusal("select", inputs[0], "--include", "genes.txt")) < 1_600
    assert message.endswith("--skip-unknown.")


def test_a_windows_path_is_split_at_its_own_separator(monkeypatch):
    class OnWindows(PureWindowsPath):
        expanduser = absolute = lambda path: path

    monkeypatch.setattr(storage, "Path", OnWindows)
    assert storage.folder_and_name(storage.absolute_url(r"C:\data\matrix.mtx")) == ("C:/data", "matrix.mtx")
