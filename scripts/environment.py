"""Shared by quickstart.py and check.py: make `.venv` in the checkout and install pmmtorch into it."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = "python" + (ROOT / ".python-version").read_text().strip()  # the newest that onnxruntime supports


def install(extra: str = "") -> None:
    """Install the package with an optional extra, unless that was already done for this pyproject.toml."""
    stamp = VENV / f"installed-{extra or 'base'}"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.is_file() and stamp.read_text() == wanted:
        return
    print(f"Installing into {VENV}; this takes a few minutes, once.", flush=True)
    if not any(BIN.glob("pip*")):
        if not (python := shutil.which(PYTHON)) and sys.version_info < (3, 14):
            sys.exit(f"pmmtorch needs Python 3.14 or newer; this is {sys.version.split()[0]}")
        subprocess.run([python or sys.executable, "-m", "venv", VENV], cwd=ROOT, check=True)
    # Compiling every module would double the time. Those in use are compiled on their first import.
    pip = ["python", "-m", "pip", "install", "--quiet", "--no-compile"]
    if run(*pip, "--editable", f".[{extra}]" if extra else "."):
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_text(wanted)


def run(program: str, *arguments: str, folder: Path = ROOT) -> int:
    """Run one of the environment's programs, and return its exit status."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return subprocess.run([str(BIN / program), *arguments], cwd=folder, env=variables, check=False).returncode
