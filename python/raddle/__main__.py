"""The `raddle` command."""

import signal
import sys

from raddle import _native, _tools


def main(keywords: bool = False) -> None:
    # Python's handler would never get to run.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(_tools.command(), ["raddle", *sys.argv[1:]], keywords))


if __name__ == "__main__":
    main()
