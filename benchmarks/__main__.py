"""Run a benchmark by name. A benchmark is a module of this package with a `main` function."""

import ast
import importlib
import sys
from pathlib import Path

import typer


def read_summaries() -> dict[str, str]:
    """Return each benchmark's docstring summary, by parsing it: its imports could slow other benchmarks."""
    summaries = {}
    for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
        module = ast.parse(path.read_text(encoding="utf-8"))
        if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in module.body):
            summaries[path.stem] = (ast.get_docstring(module) or "").partition("\n")[0]
    return summaries


if __name__ == "__main__":
    benchmarks = read_summaries()
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name not in benchmarks:
        print("Usage: python -m benchmarks NAME [--help] ...\n")
        for benchmark_name, summary in benchmarks.items():
            print(f"  {benchmark_name:<14}{summary}")
        sys.exit(0 if name == "--help" else f"\nUnknown benchmark {name!r}.")
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(importlib.import_module(f"benchmarks.{name}").main)
    app(sys.argv[2:], prog_name=f"python -m benchmarks {name}")
