"""The `ufs-scale` command, which also counts its tasks, and the files that it writes to and reads from its store."""

import atexit
import sys
from collections import Counter

from dask.callbacks import Callback

from ufs_scale import cli

counts = Counter()


def on_event(event: str, arguments: tuple) -> None:
    """Each time that a file is opened, object storage would get one request."""
    if event == "open" and "/ufs-scale-" in str(arguments[0]) and arguments[1]:
        counts["files" if "w" in arguments[1] else "reads"] += 1


if __name__ == "__main__":
    Callback(pretask=lambda *_: counts.update(["tasks"])).register()
    sys.addaudithook(on_event)
    atexit.register(lambda: print("counted", *(counts[name] for name in ("tasks", "files", "reads")), file=sys.stderr))
    cli.main()
