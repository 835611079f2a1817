import gc
import sys

from harness.commands.cli import main

if __name__ == "__main__":
    # Torch and Numba make a million lasting objects. Scanning them on import and on exit costs a second.
    gc.set_threshold(100_000)
    code = main(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
