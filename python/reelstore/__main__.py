"""The `reelstore` command."""

import signal
import sys

from reelstore import _native


def main() -> int:
    """Runs the command with this process's arguments."""
    # Python's handler would only take effect once the Rust code has returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["reelstore", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
