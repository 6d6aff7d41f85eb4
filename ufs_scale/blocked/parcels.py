"""Move rows from the blocks that have them to the blocks that need them.

Each sender writes one file, with a checksummed parcel for each receiver. A receiver reads its own parcels only, so the
bytes that move are those of the rows that are sent. Transposing, reordering, sharding and halos are all done this way.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.task_spec import Task, TaskRef

from ufs_scale.blocked import storage, tall
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Kernel, Tall
from ufs_scale.blocked.workspace import DamagedStore, Lease, reading_store

MOST_RECEIVERS = 128
"""Of one sender. With more, rows go by relays: a request for each pair of blocks would grow with the rows' square."""

_WORD = 8


class Receipt(NamedTuple):
    receivers: np.ndarray
    starts: np.ndarray
    """Where their parcels lie in the file, and its end."""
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
        firsts = np.flatnonzero(np.append(True, to[1:] != to[:-1])[: len(to)])
        receivers, rows = to[firsts].astype(np.int32), np.append(firsts, len(to))
        parts = [part for array in arrays for part in _parts(array, rows)]
        parcels = (
            _packed(receiver, [flat[at[i] : at[i + 1]] for flat, at in parts])
            for i, receiver in enumerate(receivers.tolist())
        )
        sizes = sum(np.diff(at) * flat.itemsize for flat, at in parts) + _WORD * (len(parts) + 1)
        starts = np.cumulative_sum(sizes, dtype=np.int64, include_initial=True)
        if self.folder is None:
            return Receipt(receivers, starts, likes, dict(zip(receivers.tolist(), parcels, strict=True)))
        with storage.open_file(f"{self.folder}/{sender}", "wb") as file:
            for parcel in parcels:
                file.write(parcel)
        return Receipt(receivers, starts, likes, {})

    def inbox(self, receipts: Sequence[Receipt]) -> Tall:
        """Return an argument that hands a kernel the arrays sent to its block, joined in the order of the senders."""
        likes, each = receipts[0].likes, enumerate(self.addresses(receipts))
        if self.folder is None:
            loaders = [partial(_joined, likes, *(receipts[j].parcels[i] for j in own[:, 0])) for i, own in each]
        else:
            loaders = [partial(_collected, self.folder, likes, i, own, self.lease) for i, own in each]
        return tall.from_loaders(loaders, self.bounds)

    def relays(self, receipts: Sequence[Receipt]) -> Tall:
        """As `inbox`, but cut each receiver's parcels into runs of about as many bytes as one sender had."""
        most, loaders = max(1, *(receipt.starts[-1] for receipt in receipts)), []
        for i, own in enumerate(self.addresses(receipts)):
            filled = np.cumsum(own[:, 2] - own[:, 1]) // most
            for run in np.split(own, 1 + np.flatnonzero(np.diff(filled))):
                loaders.append(partial(_collected, str(self.folder), receipts[0].likes, i, run, self.lease))
        return tall.from_loaders(loaders, np.arange(len(loaders) + 1))

    def addresses(self, receipts: Sequence[Receipt]) -> list[np.ndarray]:
        """Return a row for each of a receiver's parcels: the sender, and the start and the end in its file."""
        receivers = np.concatenate([receipt.receivers for receipt in receipts])
        senders = np.repeat(np.arange(len(receipts)), [len(receipt.receivers) for receipt in receipts])
        spans = np.vstack([np.column_stack([receipt.starts[:-1], receipt.starts[1:]]) for receipt in receipts])
        table = np.column_stack([senders, spans])[np.argsort(receivers, kind="stable")]
        return np.split(table, np.cumsum(np.bincount(receivers, minlength=len(self.bounds) - 1))[:-1])


def open_mailbox(engine: Engine, bounds: np.ndarray) -> Mailbox:
    lease = engine.workspace.new_folder("parcels") if engine.workspace else None
    return Mailbox(bounds, lease.url if lease else None, lease)


def send(engine: Engine, kernel: Kernel, *arrays: Tall, bounds: np.ndarray) -> Tall:
    """One pass of a kernel that returns what `post` takes. Return the inbox of blocks with these bounds."""
    n_receivers = len(bounds) - 1
    n_relays = math.ceil(math.log(n_receivers, MOST_RECEIVERS)) - 1 if engine.workspace else 0
    for left in range(n_relays, 0, -1):
        span = math.ceil(n_receivers ** (1 / (n_relays + 1))) ** left
        mailbox = open_mailbox(engine, np.arange(-(-n_receivers // span) + 1))
        posted = partial(_post, mailbox, partial(_by_relay, span, kernel))
        arrays = (mailbox.relays(engine.map(posted, _block_numbers(arrays), *arrays)),)
        kernel, engine = tall.unchanged, engine.uncounted()
    mailbox, numbers = open_mailbox(engine, bounds), _block_numbers(arrays)
    if engine.workspace or not engine.client:
        return mailbox.inbox(engine.map(partial(_post, mailbox, kernel), numbers, *arrays))
    # With no shared disk the parcels stay with their senders, and each is fetched by a task of its own.
    held, receipts = engine.hold(partial(_post_and_keep, mailbox, kernel), numbers, *arrays)
    name, tasks = tall.new_name("inbox"), dict[Any, Task]()
    for i, own in enumerate(mailbox.addresses(receipts)):
        keys = {(f"parcel-{name}", i, j): (held.name, j) for j in own[:, 0].tolist()}
        tasks |= {key: Task(key, dict.get, TaskRef(outbox), i) for key, outbox in keys.items()}
        tasks[name, i] = Task((name, i), partial(_joined, receipts[0].likes), *map(TaskRef, keys))
    return tall.from_tasks(name, tasks, [held], bounds)


def owners(bounds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the block that each of these rows is in."""
    return np.searchsorted(bounds, rows, side="right") - 1


def _block_numbers(arrays: Sequence[Tall]) -> Any:
    first = next(filter(tall.is_chunked, arrays), arrays[0])
    return tall.per_block(range(len(tall.row_bounds(first)) - 1), first)


def _by_relay(span: int, kernel: Kernel, *arguments: Any) -> tuple:
    """A relay serves `span` neighbouring receivers, and gets each row with its address."""
    to, *arrays = kernel(*arguments)
    return to // span, to.astype(np.int32), *arrays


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


def _collected(folder: str, likes: tuple[Block, ...], receiver: int, addresses: np.ndarray, _lease: Any) -> tuple:
    (fs, path), (senders, starts, ends) = storage.located(folder), addresses.T.tolist()
    parcels = fs.cat_ranges([f"{path}/{sender}" for sender in senders], starts, ends) if senders else []
    with reading_store(folder):
        for parcel, start, end in zip(parcels, starts, ends, strict=True):
            if isinstance(parcel, Exception) and storage.service_fault(parcel, folder):
                raise parcel
            if not isinstance(parcel, bytes) or len(parcel) != end - start:
                raise DamagedStore(folder)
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
