"""The `dfindex` shell."""

import signal
import sys

from . import _native


def main() -> None:
    # The shell has a handler of its own, which would also call Python's.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.shell(["dfindex", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
