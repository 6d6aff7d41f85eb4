"""Move rows from the blocks that have them to the blocks that need them.

Each sender writes one file: a table of offsets, and then a parcel for each receiver, with a checksum. A receiver
reads its own parcels only, so the bytes that move are those of the rows that are sent, however many blocks there are.
Transposing, reordering, sharding and graph products are all done this way.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.task_spec import Task, TaskRef

from ufs_scale.blocked import storage, tall
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Kernel, Tall
from ufs_scale.blocked.workspace import DamagedStore, Lease, reading_store

_WORD = 8


class Receipt(NamedTuple):
    receivers: np.ndarray
    likes: tuple[Block, ...]
    parcels: dict[int, bytes]
    """Empty if they are in a file."""


@dataclass(frozen=True)
class Mailbox:
    bounds: np.ndarray
    """Those of the receiving blocks."""
    folder: str | None
    lease: Lease | None

    def post(self, sender: int, to: np.ndarray, *arrays: Block) -> Receipt:
        """Send row i of each array to the block `to[i]`."""
        n_receivers, likes = len(self.bounds) - 1, tuple(map(tall.no_rows, arrays))
        if (np.diff(to) < 0).any():
            order = np.argsort(to.astype(np.min_scalar_type(n_receivers)), kind="stable")
            to, arrays = to[order], tuple(array[order] for array in arrays)
        starts = np.searchsorted(to, np.arange(n_receivers + 1))
        receivers = np.flatnonzero(np.diff(starts)).astype(np.int32)
        parts = [part for array in arrays for part in _parts(array, starts)]
        parcels = ((i, _packed(i, [flat[at[i] : at[i + 1]] for flat, at in parts])) for i in receivers.tolist())
        if self.folder is None:
            return Receipt(receivers, likes, dict(parcels))
        sizes = sum(np.diff(at) * flat.itemsize for flat, at in parts) + _WORD * (len(parts) + 1) * (
            np.diff(starts) > 0
        )
        with storage.open_file(f"{self.folder}/{sender}", "wb") as file:
            file.write(np.cumsum([_WORD * len(starts), *sizes], dtype=np.int64).tobytes())
            for _, parcel in parcels:
                file.write(parcel)
        return Receipt(receivers, likes, {})

    def inbox(self, receipts: Sequence[Receipt]) -> Tall:
        """Return an argument that hands a kernel the arrays sent to its block, joined in the order of the senders."""
        likes, senders = receipts[0].likes, self.senders(receipts)
        if self.folder is None:
            loaders = [partial(_joined, likes, *(receipts[j].parcels[i] for j in own)) for i, own in enumerate(senders)]
        else:
            loaders = [partial(_collected, self.folder, likes, i, own, self.lease) for i, own in enumerate(senders)]
        return tall.from_loaders(loaders, self.bounds)

    def senders(self, receipts: Sequence[Receipt]) -> list[np.ndarray]:
        starts = np.cumsum([0, *(len(receipt.receivers) for receipt in receipts)], dtype=np.int32)
        pairs = np.ones(starts[-1], bool), np.concatenate([receipt.receivers for receipt in receipts]), starts
        by_receiver = sp.csr_array(pairs, shape=(len(receipts), len(self.bounds) - 1)).tocsc()
        return [by_receiver.indices[start:stop] for start, stop in pairwise(by_receiver.indptr)]


def open_mailbox(engine: Engine, bounds: np.ndarray) -> Mailbox:
    lease = engine.workspace.new_folder("parcels") if engine.workspace else None
    return Mailbox(bounds, lease.url if lease else None, lease)


def send(engine: Engine, kernel: Kernel, *arrays: Tall, bounds: np.ndarray) -> Tall:
    """One pass of a kernel that returns what `post` takes. Return the inbox of blocks with these bounds."""
    mailbox, first = open_mailbox(engine, bounds), next(filter(tall.is_chunked, arrays), arrays[0])
    numbers = tall.per_block(range(len(tall.row_bounds(first)) - 1), first)
    if engine.workspace or not engine.client:
        return mailbox.inbox(engine.map(partial(_post, mailbox, kernel), numbers, *arrays))
    # With no shared disk the parcels stay with their senders, and each is fetched by a task of its own.
    held, receipts = engine.hold(partial(_post_and_keep, mailbox, kernel), numbers, *arrays)
    name, tasks = tall.new_name("inbox"), dict[Any, Task]()
    for i, senders in enumerate(mailbox.senders(receipts)):
        keys = {(f"parcel-{name}", i, j): (held.name, j) for j in senders.tolist()}
        tasks |= {key: Task(key, dict.get, TaskRef(outbox), i) for key, outbox in keys.items()}
        tasks[name, i] = Task((name, i), partial(_joined, receipts[0].likes), *map(TaskRef, keys))
    return tall.from_tasks(name, tasks, [held], bounds)


def owners(bounds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the block that each of these rows is in."""
    return np.searchsorted(bounds, rows, side="right") - 1


def _post(mailbox: Mailbox, kernel: Kernel, sender: int, *arguments: Any) -> Receipt:
    return mailbox.post(sender, *kernel(*arguments))


def _post_and_keep(*arguments: Any) -> tuple[dict[int, bytes], list[Receipt]]:
    receipt = _post(*arguments)
    return receipt.parcels, [receipt._replace(parcels={})]


def _types(like: Block) -> list[np.dtype]:
    """Return the types of the flat arrays that a block travels as."""
    return (
        [like.dtype]
        if isinstance(like, np.ndarray)
        else [like.dtype, np.min_scalar_type(like.shape[1]), np.dtype("i4")]
    )


def _parts(array: Block, starts: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return those flat arrays, each with where the receivers' shares of it start."""
    if isinstance(array, np.ndarray):
        return [(array.ravel(), starts * int(np.prod(array.shape[1:])))]
    (_, narrow, short), entries = _types(array), array.indptr[starts].astype(np.int64)
    return [
        (array.data, entries),
        (array.indices.astype(narrow), entries),
        (np.diff(array.indptr).astype(short), starts),
    ]


def _packed(receiver: int, pieces: list[np.ndarray]) -> bytes:
    views = [np.array([piece.size for piece in pieces], np.int64).data, *(piece.data for piece in pieces)]
    checksum = receiver
    for view in views:
        checksum = zlib.crc32(view, checksum)
    return b"".join([*views, checksum.to_bytes(_WORD, "little")])


def _collected(folder: str, likes: tuple[Block, ...], receiver: int, senders: np.ndarray, _lease: Any) -> tuple:
    fs, path = storage.located(folder)
    paths = [f"{path}/{sender}" for sender in senders]

    def read(starts: list[int], ends: list[int]) -> list[bytes]:
        found = fs.cat_ranges(paths, starts, ends) if paths else []
        with reading_store(folder):
            for each, start, end in zip(found, starts, ends, strict=True):
                if isinstance(each, Exception) and storage.service_fault(each, folder):
                    raise each
                if not isinstance(each, bytes) or not 0 < len(each) == end - start:
                    raise DamagedStore(folder)
        return found

    offsets = read([_WORD * receiver] * len(paths), [_WORD * (receiver + 2)] * len(paths))
    parcels = read(*np.frombuffer(b"".join(offsets), np.int64).reshape(-1, 2).T.tolist())
    if any(zlib.crc32(memoryview(p)[:-_WORD], receiver) != int.from_bytes(p[-_WORD:], "little") for p in parcels):
        raise DamagedStore(folder)
    return _joined(likes, *parcels)


def _joined(likes: tuple[Block, ...], *parcels: bytes) -> tuple[Block, ...]:
    types = [dtype for like in likes for dtype in _types(like)]
    pieces = [[np.empty(0, dtype)] for dtype in types]
    for parcel in parcels:
        at = _WORD * len(types)
        for own, dtype, size in zip(pieces, types, np.frombuffer(parcel, np.int64, len(types)).tolist(), strict=True):
            own.append(np.frombuffer(parcel, dtype, size, at))
            at += size * dtype.itemsize
    flats, arrays = map(np.concatenate, pieces), []
    for like in likes:
        if isinstance(like, np.ndarray):
            arrays.append(next(flats).reshape(-1, *like.shape[1:]))
        else:
            data, indices, lengths = next(flats), next(flats).astype(np.int32), next(flats)
            starts = np.cumulative_sum(lengths, dtype=np.int32, include_initial=True)
            arrays.append(sp.csr_array((data, indices, starts), shape=(len(lengths), like.shape[1])))
    return tuple(arrays)
