import gc
import io
import sys

from harness.commands.cli import main

if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for paths that the locale cannot show
    # Torch and Numba make a million lasting objects. Scanning them on import and on exit costs a second.
    gc.set_threshold(100_000)
    code = main(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
