"""The one exception that means "the input or a setting needs fixing"."""

import errno
from collections.abc import Iterable

from ufs_scale._messages import listing, presentable

OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class InputError(ValueError):
    """The data, a file or a setting cannot be used. The message names the cause and the fix.

    Examples
    --------
    >>> from ufs_scale import SpectralPanel
    >>> try:
    ...     SpectralPanel(n_features_to_select=3).fit([[1, 2], [3, 5]])
    ... except InputError as error:
    ...     print(error)
    Cannot select 3 features: the input has 2 feature(s). Ask for fewer.
    """

    def __init__(self, message: object = "") -> None:
        super().__init__(presentable(message))


def require_key(origin: str, kind: str, key: str, keys: Iterable[str]) -> None:
    if key not in (keys := list(keys)):
        raise InputError(f"{origin} has no {kind} called {key!r}. It has: {listing(keys, 40)}.")
