"""Inputs as tools and people really write them give the clean input's result, or a message that leads to it."""

import re
import shlex
import stat

import anndata
import dask.array as da
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
import scipy.sparse as sp
import writers
import zarr
from helpers import as_anndata, command, configured, dense, refusal, write_zarr
from numpy.testing import assert_allclose, assert_array_equal

from ufs_scale import InputError, SpectralPanel, read, select_genes
from ufs_scale.io import text
from ufs_scale.io.labels import sample_labels
from ufs_scale.summary import making

COUNTS = np.random.default_rng(0).poisson(np.random.default_rng(1).lognormal(3, 1.5, 80), (6, 80))
NAMES, SAMPLES = writers.names(COUNTS), writers.samples(COUNTS)


def assert_clean(matrix, samples=SAMPLES):
    assert_array_equal(dense(matrix.to_dask()), COUNTS)
    assert matrix.feature_names.tolist() == NAMES
    assert samples is None or matrix.sample_names().tolist() == samples


def test_no_output_destroys_data(tmp_path):
    folder, other = writers.tenx_folder(COUNTS, tmp_path, 2), writers.h5ad(COUNTS, tmp_path)
    source, table = folder / "matrix.mtx", writers.save(tmp_path / "bulk.csv", writers.frame(COUNTS).to_csv())
    victims = folder / "genes.tsv", folder / "barcodes.tsv", other, table
    before = [path.read_bytes() for path in victims]
    for flag in ("-o", "--report", "--populations", "--order-list"):
        for path in (*victims, other.as_uri()):
            assert "overwrite" in refusal("select", source, flag, path)
    assert "overwrite" in refusal("select", other, "-o", other.as_uri())
    assert [path.read_bytes() for path in victims] == before


@pytest.mark.parametrize("name", ["genes.tsv", "genes.csv", "genes.xlsx"])
def test_an_earlier_output_is_replaced_and_keeps_its_mode(name, tmp_path):
    source, output = writers.h5ad(COUNTS, tmp_path), tmp_path / name
    output.write_text("old")
    output.chmod(0o600)
    assert [command("select", source, "-o", output).exit_code for _ in range(2)] == [0, 0]
    assert stat.S_IMODE(output.stat().st_mode) == 0o600


def _star(counts):
    counters = pd.DataFrame(9_999, ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"], range(3))
    return pd.concat([counters, pd.DataFrame({0: counts, 1: counts // 9, 2: counts - counts // 9}, NAMES)])


def _gdc(counts):
    table = _star(counts).set_axis(["unstranded", "stranded_first", "stranded_second"], axis=1).rename_axis("gene_id")
    for at, (key, values) in enumerate({"gene_name": NAMES, "gene_type": "protein_coding"}.items()):
        table.insert(at, key, pd.Series(values, NAMES))
    table["tpm_unstranded"] = table["fpkm_unstranded"] = pd.Series(counts / 7, NAMES)
    return "# gene-model: GENCODE v36\n" + table.to_csv(sep="\t")


def _measured(index, **columns):
    return pd.DataFrame(columns, NAMES).rename_axis(index).to_csv(sep="\t")


ONE_SAMPLE = {
    "{}/abundance.tsv": lambda c: _measured("target_id", length=900, eff_length=721.5, est_counts=c, tpm=c / 7),
    "{}/quant.sf": lambda c: _measured("Name", Length=900, EffectiveLength=721.5, TPM=c / 7, NumReads=c),
    "{}.genes.results": lambda c: _measured(
        "gene_id", **{"transcript_id(s)": "a,b"}, length=9.5, effective_length=7.5, expected_count=c, TPM=c / 7, FPKM=1
    ),
    "{}_ReadsPerGene.out.tab": lambda c: _star(c).to_csv(sep="\t", header=False),
    "{}.rna_seq.tsv": _gdc,
    "{}.htseq.txt": lambda c: pd.Series([*c, 500], [*NAMES, "__no_feature"]).to_csv(sep="\t", header=False),
}


@pytest.mark.parametrize("pattern", ONE_SAMPLE)
def test_one_file_a_sample(pattern, tmp_path):
    paths = [tmp_path / pattern.format(sample) for sample in SAMPLES]
    for path, counts in zip(paths, COUNTS, strict=True):
        path.parent.mkdir(exist_ok=True)
        path.write_text(ONE_SAMPLE[pattern](counts))
    assert_clean(read(paths))
    assert_clean(read(paths, features_in="rows"))
    if "rna_seq" in pattern:
        assert_clean(read(paths, feature_names="gene_name"))
        assert_allclose(dense(read(paths, columns="tpm_unstranded").to_dask()), COUNTS / 7)


def test_unknown_measures_are_not_taken_for_samples(tmp_path):
    paths = [
        writers.save(tmp_path / f"{s}.tsv", _measured("id", raw=c, norm=c / 7))
        for s, c in zip(SAMPLES, COUNTS, strict=True)
    ]
    assert "Choose one with --columns" in refusal("select", *paths, "--features-in", "rows")
    assert_clean(read(paths, columns="raw"))


EXTRA = {
    "positions": {"chr": "chr1", "start": np.arange(80) * 10**6, "end": np.arange(80) * 10**6 + 9},
    "a test's results": {
        "log2FC": np.linspace(-3, 3, 80),
        "padj": [np.nan, *np.linspace(0, 1, 79)],
        "Average": COUNTS.mean(0),
    },
    "unknown headers": {"effect": np.linspace(-3, 3, 80), "where": np.arange(80) * 10**7},
    "limma": {"AveExpr": np.arange(80), "t": np.arange(80), "B": np.arange(80), "exon_length": 900},
    "notes": {"Notes": ["", "", "see, also", *[""] * 77]},
}


@pytest.mark.parametrize("extra", EXTRA)
@pytest.mark.parametrize("is_first", [True, False])
def test_columns_that_are_no_samples_stop_the_run_with_advice_that_works(extra, is_first, tmp_path):
    parts = writers.frame(COUNTS), pd.DataFrame(EXTRA[extra], NAMES)
    path = writers.save(tmp_path / "x.csv", pd.concat(parts[:: -1 if is_first else 1], axis=1).to_csv())
    dropped = []
    for _ in range(3):
        try:
            return assert_clean(read(path, features_in="rows", drop_columns=dropped))
        except InputError as error:
            dropped += shlex.split(re.search(r"--drop-columns ('.*?')", str(error))[1])
    pytest.fail(f"still refused without {dropped}")


def test_a_spatial_tables_annotations_are_no_genes_and_can_be_batches(tmp_path):
    table = writers.frame(COUNTS).T
    table.insert(0, "cell_ID", range(6))
    table.insert(0, "fov", [1, 1, 1, 2, 2, 2])
    path = writers.save(tmp_path / "x.csv", table.to_csv(index=False))
    assert "--drop-columns 'fov'" in refusal("select", path, "--features-in", "columns").replace(",cell_ID", "")
    assert_clean(matrix := read(path, features_in="columns", drop_columns="fov,cell_ID"), None)
    assert list(matrix.obs("fov")) == list("111222")
    assert read(path, features_in="columns", columns="*").shape == (6, 82)


def test_antibodies_and_counters_are_left_out_of_every_format(cells, tmp_path):
    loud = 1_000 * (cells.labels[:, None] == np.arange(3)) + 5
    adata = anndata.AnnData(sp.csr_matrix(np.c_[loud, cells.counts.toarray()], dtype=np.float32))
    adata.var.index = ["CD3_TotalSeq", "CD4_TotalSeq", "__no_feature", *cells.gene_names]
    adata.var["feature_types"] = ["Antibody Capture"] * 2 + ["Gene Expression"] * 301
    adata.var["symbol"] = [None] * 3 + list(cells.gene_names)
    adata.write_h5ad(path := tmp_path / "x.h5ad")
    expected = select_genes(cells.to_anndata(), 20, inplace=False, subset=True).index.tolist()
    for source in (adata, path, read(path, feature_names="symbol")):
        assert select_genes(source, 20, inplace=False, subset=True).index.tolist() == expected
    assert read(path, feature_types="Antibody Capture").shape[1] == 2
    assert select_genes(adata, 20, feature_types="all", inplace=False)["selected"].iloc[:2].any()
    assert SpectralPanel(include=[0], add=0).fit(adata).transform(adata).sum() == loud[:, 0].sum()


def test_hdf5_values_in_other_files(tmp_path):
    path, other = (
        writers.h5ad(0 * COUNTS + 1, tmp_path, np.asarray),
        writers.h5ad(COUNTS, tmp_path, np.asarray, "b.h5ad"),
    )
    layout = h5py.VirtualLayout(COUNTS.shape, COUNTS.dtype)
    layout[:] = h5py.VirtualSource("b.h5ad", "X", COUNTS.shape)
    with h5py.File(path, "r+") as file:
        file["layers/linked"] = h5py.ExternalLink("b.h5ad", "X")
        file["layers"].create_virtual_dataset("virtual", layout)
    assert_clean(read(path, layer="linked"))
    assert_clean(read(path, layer="virtual"))
    other.unlink()
    assert "b.h5ad" in refusal("select", path, "--layer", "virtual")
    assert "cannot be read" in refusal("select", path, "--layer", "linked")


@pytest.mark.parametrize("most_loaded", [0, 99])
@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("coordinate integer general", "2 2 2\n1 1 1e+05\n2 1 2.7\n", [[1e5, 0], [2.7, 0]]),
        ("coordinate integer general", "2 2 2\n1 2 5 7\n% note\n2 2 6 8\n", [[0, 5], [0, 6]]),
        ("coordinate pattern symmetric", "2 2 2\n1 1\n2 1\n", [[1, 1], [1, 0]]),
        ("array real skew-symmetric", "3 3\n1\n2\n3\n", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
    ],
)
def test_matrix_market_values(kind, body, expected, most_loaded, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MOST_VALUES_LOADED", most_loaded)
    path = writers.save(tmp_path / "x.mtx", f"%%MatrixMarket matrix {kind}\n{body}")
    assert_allclose(dense(read(path, features_in="columns").to_dask()), expected, 1e-7)


def _lines(*columns, mark="\t"):
    return "".join(mark.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


IDS = [f"ID{j}" for j in range(80)]
BESIDE = {
    "transposed": ("matrix.mtx", COUNTS, {"features.tsv": _lines(IDS, NAMES), "barcodes.tsv": _lines(SAMPLES)}),
    "headers": (
        "matrix.mtx",
        COUNTS.T,
        {"genes.tsv": "gene_id\tsymbol\n" + _lines(IDS, NAMES), "barcodes.tsv": "x\n" + _lines(SAMPLES)},
    ),
    "a short line": (
        "matrix.mtx",
        COUNTS.T,
        {
            "features.tsv": "g0\n" + _lines(IDS[1:], NAMES[1:], ["Gene Expression"] * 79),
            "barcodes.tsv": _lines(SAMPLES),
        },
    ),
    "symbols and types": (
        "matrix.mtx",
        COUNTS.T,
        {"gene_names.txt": _lines(NAMES, ["Gene Expression"] * 80), "barcodes.tsv": _lines(SAMPLES)},
    ),
    "Parse": (
        "count_matrix.mtx",
        COUNTS,
        {
            "all_genes.csv": "gene_id,gene_name,genome\n" + _lines(IDS, NAMES, ["hg38"] * 80, mark=","),
            "cell_metadata.csv": "bc_wells,sample\n" + _lines(SAMPLES, "aabbcc", mark=","),
        },
    ),
    "kallisto": (
        "cells_x_genes.mtx",
        COUNTS,
        {"cells_x_genes.genes.txt": _lines(NAMES), "cells_x_genes.barcodes.txt": _lines(SAMPLES)},
    ),
    "alevin-fry": (
        "quants_mat.mtx",
        COUNTS,
        {"quants_mat_cols.txt": _lines(NAMES), "quants_mat_rows.txt": _lines(SAMPLES)},
    ),
    "GEO with suffixes": (
        "GSM1_matrix_a.mtx",
        COUNTS.T,
        {
            "GSM1_features_a.tsv.gz": _lines(IDS, NAMES),
            "GSM1_barcodes_a.tsv": _lines(SAMPLES),
            "GSM1_features_b.tsv": _lines(IDS, IDS),
        },
    ),
    "macOS": (
        "matrix.mtx",
        COUNTS.T,
        {
            "features.tsv": _lines(IDS, NAMES),
            "barcodes.tsv": _lines(SAMPLES),
            "._matrix.mtx": "\0",
            "._features.tsv": "\0",
        },
    ),
    "STARsolo": (
        "UniqueAndMult-EM.mtx",
        COUNTS.T,
        {"features.tsv": _lines(IDS, NAMES), "barcodes.tsv": _lines(SAMPLES)},
    ),
}


@pytest.mark.parametrize("tool", BESIDE)
def test_the_lists_beside_a_matrix(tool, tmp_path):
    name, values, lists = BESIDE[tool]
    scipy.io.mmwrite(tmp_path / name, sp.coo_array(values))
    paths = [writers.save(tmp_path / key, content) for key, content in lists.items()]
    assert_clean(read(tmp_path / name))
    assert_clean(read(tmp_path))
    assert "overwrite" in refusal("select", tmp_path / name, "-o", paths[0])
    np.save(tmp_path / "x.npy", COUNTS)
    assert_clean(read(tmp_path / "x.npy", feature_list=paths[0], sample_list=paths[1]))
    assert "lists" in refusal("select", tmp_path / "x.npy", "--feature-list", paths[1])


def test_geo_channels_and_loom_escapes_and_compounds(tmp_path):
    lines = "".join(
        f'!Sample_characteristics_ch{i}\t"tissue: {t}"\t"tissue: {t}"\n' for i, t in ((1, "lung"), (2, "pool"))
    )
    table = "!series_matrix_table_begin\nID_REF\ta\tb\ng\t1\t2\n!series_matrix_table_end\n"
    matrix = read(writers.save(tmp_path / "geo.txt", lines + table))
    assert (matrix.obs("tissue"), matrix.obs("tissue_ch2")) == (["lung"] * 2, ["pool"] * 2)
    with h5py.File(path := writers.loom(COUNTS, tmp_path), "r+") as file:
        file["row_attrs/symbol"] = np.array(["TGF-&#946;", *NAMES[1:]], "S")
        file["col_attrs/Embedding"] = file["row_attrs/Regulons"] = np.zeros(6, [("_X", "f4"), ("_Y", "f4")])
        del file["row_attrs/Regulons"]
    assert read(path, feature_names="symbol").feature_names[0] == "TGF-β"
    assert command("convert", path, tmp_path / "x.zarr").exit_code == 0


def test_polars_keeps_its_names_and_masks_are_refused():
    frame = pl.DataFrame(COUNTS, NAMES)
    with pytest.raises(InputError, match="same order"):
        SpectralPanel().fit(frame).transform(frame[:, ::-1])
    with pytest.raises(InputError, match="masked"):
        SpectralPanel().fit(da.ma.masked_greater(da.from_array(COUNTS, 3), 100))


def test_an_input_replaced_during_a_fit_is_refused_and_nothing_of_it_is_kept(cells, tmp_path, monkeypatch):
    X, screen = cells.counts.toarray(), making.screen_from
    path, settings = (
        writers.h5ad(X, tmp_path, np.asarray),
        {"pilot_size": 100, "random_state": 0, "work_dir": tmp_path / "w"},
    )
    monkeypatch.setattr(
        making, "screen_from", lambda *given: (writers.h5ad(X[::-1], tmp_path, np.asarray), screen(*given))[1]
    )
    with configured(block_entries=30_000), pytest.raises(InputError, match="has changed"):
        SpectralPanel(**settings).fit(path)
    assert not list(tmp_path.glob("w/*/summary*"))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("element", ["obs/mixed/codes", "obs/sorted/codes", "obs/number", "var/_index", "obsm/points"])
def test_a_missing_chunk_of_an_annotation(element, version, rng, tmp_path):
    obs = {"mixed": pd.Categorical(rng.integers(3, size=600)), "sorted": pd.Categorical(np.arange(600) // 200)}
    adata = as_anndata(
        rng.poisson(2, (600, 300)),
        obs=obs | {"number": rng.integers(3, size=600)},
        obsm={"points": rng.random((600, 2))},
    )
    root = zarr.open_group(path := write_zarr(adata, tmp_path / "x.zarr", version), use_consolidated=False)
    old = root[element] if hasattr(root[element], "dtype") else root[element := f"{element}/values"]
    root.create_array(element, data=old[...], chunks=(200, *old.shape[1:]), attributes=dict(old.attrs), overwrite=True)
    flags = (
        ("--use-rep", "points") if "obsm" in element else ("--batch-key", element.split("/")[1]) * ("obs" in element)
    )
    assert command("select", path, *flags, "--set", "structure=pilot").exit_code == 0
    next(
        chunk
        for chunk in sorted((path / element).rglob("*"))
        if chunk.is_file() and re.match(r"(c/)?1", str(chunk.relative_to(path / element)))
    ).unlink()
    assert "is missing" in refusal("select", path, *flags)


def test_lost_values_are_noticed_and_meant_zeros_are_not(cells, tmp_path):
    zarr.create_array(path := tmp_path / "x.zarr", data=COUNTS, chunks=(2, 80), fill_value=7)
    (path / "c/1/0").unlink()
    assert "is missing" in refusal("select", path)
    for name in ("data", "indices"):
        with h5py.File(path := writers.h5ad(cells.counts, tmp_path), "r+") as file:
            file["X"][name][cells.counts.nnz // 2 :] = 0
        assert "holds only zeros" in refusal("select", path)
    meant = sp.csr_matrix(cells.counts, copy=True)
    meant.data[meant.indptr[100] : meant.indptr[130]] = 0
    assert (read(writers.h5ad(meant, tmp_path)).to_dask().compute() != meant).nnz == 0


def test_sound_anndata_of_other_writers(tmp_path):
    adata = as_anndata(sp.csr_matrix(COUNTS), obs={key: pd.Categorical(list("aabbcc")) for key in ("Batch", "batch")})
    adata.raw = adata
    adata.write_h5ad(path := tmp_path / "x.h5ad", compression=hdf5plugin.FILTERS["zstd"])
    with h5py.File(path, "r+") as file:
        del file["raw/var"].attrs["column-order"]
    assert_clean(read(path, use_raw=True))
    zarr.consolidate_metadata(store := write_zarr(adata, tmp_path / "x.zarr"))
    assert [list(read(store).obs(key)) for key in ("Batch", "batch")] == [list("aabbcc")] * 2


@pytest.mark.parametrize("dtype", ["f2", ">f4", ">i4"])
def test_sparse_values_of_unusual_types_are_transformed(dtype, tmp_path):
    X = sp.csr_matrix(COUNTS % 100)
    with h5py.File(path := writers.h5ad(X, tmp_path), "r+") as file:
        del file["X/data"]
        file["X/data"] = X.data = X.data.astype(dtype)
    for source in (X, path):
        selector = SpectralPanel(n_features_to_select=5).fit(source)
        assert_array_equal(dense(selector.transform(source)), (COUNTS % 100)[:, selector.get_support()])


def test_tables_in_other_shapes_and_encodings(tmp_path):
    table = writers.frame(COUNTS)
    with pd.ExcelWriter(tmp_path / "x.xlsx") as book:
        pd.DataFrame(["About"]).to_excel(book, sheet_name="notes")
        table.to_excel(book, sheet_name="counts")
    assert "--layer" in refusal("select", tmp_path / "x.xlsx")
    assert_clean(read(tmp_path / "x.xlsx", layer="counts", features_in="rows"))
    assert_clean(
        read(writers.save(tmp_path / "last.csv", table.assign(gene=NAMES).to_csv(index=False)), features_in="rows")
    )
    (path := tmp_path / "x.txt").write_bytes(table.to_csv(sep="\t").encode("utf-16"))
    assert "--encoding" in refusal("select", path)
    assert_clean(read(path, encoding="utf-16", features_in="rows"))
    gct = writers.gct(COUNTS, tmp_path, "1.2")
    gct.write_text(gct.read_text().replace("a gene", '"a gene', 1).replace("\ta gene", '\t"a" gene', 1))
    assert_clean(read(gct))


def test_a_sample_sheet_gives_any_of_its_columns_and_chooses_samples(tmp_path):
    sheet = pd.DataFrame({"lane": [1, 2] * 3, "sample": SAMPLES, "condition": list("aaabbb")})[::-1]
    path, source = writers.save(tmp_path / "sheet.csv", sheet.to_csv(index=False)), writers.h5ad(COUNTS, tmp_path)
    assert f"{path}:lane" in refusal("select", source, "--batch-key", path)
    assert list(sample_labels(read(source), f"{path}:condition")) == list("aaabbb")
    assert list(sample_labels(read(source), [f"{path}:condition", f"{path}:lane"])) == [
        f"{a} / {b}" for a, b in zip("aaabbb", "121212", strict=True)
    ]
    assert read(source, where=[f"{path}:condition!=a", f"{path}:lane=2"]).sample_names().tolist() == ["cell3", "cell5"]
    assert "It has: 'a', 'b'" in refusal("select", source, "--where", f"{path}:condition=c")
    assert "overwrite" in refusal("select", source, "--batch-key", f"{path}:lane", "-o", path)
    assert "overwrite" in refusal("select", source, "--where", f"{path}:lane=1", "-o", path)
    path.write_text(path.read_text().replace(",a", ",NA"))
    assert list(sample_labels(read(source), f"{path}:condition")) == [None] * 3 + ["b"] * 3


@pytest.mark.parametrize(
    ("best", "other"),
    [("{}_count", "{}_FPKM"), ("FPKM.{}", "cov.{}"), ("{} (TPM)", "{} (FPKM)"), ("{}_raw_count", "{}_norm_count")],
)
def test_two_measures_of_each_sample_are_not_twice_the_samples(best, other, tmp_path):
    table = writers.frame(COUNTS)
    both = (table / 7).rename(columns=other.format).join(table.rename(columns=best.format))
    path = writers.save(tmp_path / "x.csv", both.to_csv())
    assert_clean(read(path, features_in="rows"))
    assert_allclose(dense(read(path, features_in="rows", columns=other.format("*")).to_dask()), COUNTS / 7)


@pytest.mark.parametrize("other", [lambda table: table / 7, lambda table: 2 * table, np.log1p])
def test_unknown_measures_in_one_table_stop_the_run_and_paired_samples_do_not(other, tmp_path):
    table = writers.frame(COUNTS)
    path = writers.save(tmp_path / "x.csv", table.add_prefix("a_").join(other(table).add_prefix("b_")).to_csv())
    assert "--columns 'a_*'" in refusal("select", path, "--features-in", "rows")
    paired = table.set_axis([f"{tissue}_{donor}" for tissue in ("tumour", "normal") for donor in "xyz"], axis=1)
    assert_clean(read(writers.save(path, paired.to_csv()), features_in="rows"), None)


def test_files_with_the_same_words_for_headers_stop_the_run_and_replicates_do_not(tmp_path):
    def files(*headers):
        tables = [_measured("id", **dict(zip(headers, pair, strict=True))) for pair in COUNTS.reshape(3, 2, -1)]
        return [writers.save(tmp_path / f"{at}.tsv", table) for at, table in enumerate(tables)]

    assert "Choose one with --columns" in refusal("select", *files("unique", "multi"), "--features-in", "rows")
    assert_clean(read(files("unique", "multi"), features_in="rows", columns="*"), None)
    assert_clean(read(files("rep1", "rep2"), features_in="rows"), None)


@pytest.mark.parametrize("name", ["", "id", "gene", "NA"])
@pytest.mark.parametrize("corner", [None, "gene", False])
def test_a_first_gene_with_no_name_or_one_like_a_header(name, corner, tmp_path):
    table = writers.frame(COUNTS).rename(index={"g0": name})
    matrix = read(writers.save(tmp_path / "x.csv", table.to_csv(index_label=corner)), features_in="rows")
    assert (matrix.sample_names().tolist(), matrix.feature_names[0]) == (SAMPLES, name)
    assert_array_equal(dense(matrix.to_dask()), COUNTS)


@pytest.mark.parametrize("sep", ["\t", ";"])
@pytest.mark.parametrize("decimal", [".", ","])
@pytest.mark.parametrize("most_loaded", [0, 10**6])
def test_a_long_table_keeps_its_names_and_its_line_numbers(sep, decimal, most_loaded, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MOST_VALUES_LOADED", most_loaded)
    table = pd.DataFrame(rng.random((4_000, 5)).round(4), [f'a,b.{i} "c"' for i in range(4_000)], list("vwxyz"))
    lines = table.to_csv(sep=sep, decimal=decimal).splitlines(keepends=True)
    matrix = read(writers.save(tmp_path / "x.csv", "".join([*lines[:900], "\n", *lines[900:]])), features_in="rows")
    assert matrix.feature_names.tolist() == table.index.tolist()
    assert_array_equal(dense(matrix.to_dask()).T, table)
    path = writers.save(tmp_path / "y.csv", "".join([*lines[:3_000], sep.join("g12345").replace("3", "?") + "\n"]))
    assert "line 3,001 (row 'g'), column 4" in refusal("select", path, "--features-in", "rows")


def test_a_sheet_with_a_stray_note_and_samples_that_the_data_lacks(tmp_path):
    rows = [f"{name},{'ab'[at % 2]},F" for at, name in enumerate(["gone", *SAMPLES])]
    rows[3] += ",redo"
    path = writers.save(tmp_path / "sheet.csv", "\n".join(["#SampleID,batch,sex", *rows]).removeprefix("#"))
    assert list(sample_labels(read(writers.h5ad(COUNTS, tmp_path)), f"{path}:batch")) == list("bababa")


def test_a_second_measure_under_any_header_is_known_by_its_zeros(rng, tmp_path):
    table = writers.frame(rng.poisson(2, (6, 200)))
    path = writers.save(tmp_path / "x.csv", table.join((table * rng.random((200, 1))).add_suffix("x")).to_csv())
    assert "--drop-columns 'cell0x,cell1x" in refusal("select", path, "--features-in", "rows")


def test_lists_of_another_matrix_or_of_unknown_meaning_are_not_taken(tmp_path):
    scipy.io.mmwrite(path := tmp_path / "ctrlB_matrix.mtx", sp.coo_array(COUNTS.T))
    for name, names in (("ctrl_features.tsv", NAMES), ("ctrlB_cols.txt", SAMPLES)):
        writers.save(tmp_path / name, _lines(names))
    assert read(path, features_in="rows").feature_names is None
