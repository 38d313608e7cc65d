"""Set up, then compare the heads on the synthetic sample. Arguments go to `pmmtorch compare`."""

import sys
from pathlib import Path

import environment

if __name__ == "__main__":
    environment.install()
    sys.exit(environment.run("pmmtorch", "compare", *sys.argv[1:], folder=Path.cwd()))
