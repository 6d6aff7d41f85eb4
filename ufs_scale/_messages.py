"""What holds for all text that is shown or stored: it has no secret in it, and a message fits on a screen."""

import re
from collections.abc import Iterable

_CREDENTIALS = re.compile(r"(?<=://)(?:[^\s/:]*:(?!\d*/)(?:(?!://)\S)*|[^\s/]*)@")
_QUERY = re.compile(r"""(://[^\s?]*|\.\w+)\?[^\s'":]*[^\s'".,;:)]""")
_SIGNATURE = re.compile(
    r"""([?&][\w-]*(?:sig|token|key|credential|secret|password)[\w-]*=)[^\s&'":,]+""", re.IGNORECASE
)
"""For a query with spaces or quotes in it, whose end cannot be told."""
_LONGEST_MESSAGE, _LONGEST_NAME, _LONGEST_LISTING = 1_500, 120, 700


def masked(text: object) -> str:
    """Hide the credentials and the query, which may be a signature, of every URL in the text."""
    return _QUERY.sub(r"\1?***", _SIGNATURE.sub(r"\1***", _CREDENTIALS.sub("***@", str(text))))


def presentable(message: object) -> str:
    return _without_middle(masked(message), _LONGEST_MESSAGE)


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, cutting a long list short."""
    names, quoted = list(names), list[str]()
    for name in names[:most]:
        if sum(map(len, quoted)) < _LONGEST_LISTING:
            quoted.append(repr(_without_middle(masked(name), _LONGEST_NAME)))
    rest = f" and {len(names) - len(quoted):,} more" if len(names) > len(quoted) else ""
    return ", ".join(quoted) + rest if quoted else "none"


def _without_middle(text: str, most: int) -> str:
    """A message starts with its cause and ends with its fix."""
    return text if len(text) <= most else f"{text[: most // 2]} [...] {text[-most // 2 + 7 :]}"
