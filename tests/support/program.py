"""Running jaxconv as a separate process."""

import subprocess
import sys


def run_jaxconv(*arguments, before="", **options):
    """`before` is Python code that runs first, in the same process."""
    command = [sys.executable, "-c", f"{before}\nfrom jaxconv.cli import main\nmain()"]
    return subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, text=True, **options
    )


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
