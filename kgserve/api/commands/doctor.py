"""`kgserve doctor`."""

import json

import typer

from kgserve.api.commands import HomeOption, JsonOption


def run_doctor(as_json: JsonOption = False, home: HomeOption = None) -> None:
    """Test a database write, a lock, a cache hit, the model store, the live model, FAISS and the GPU."""
    from kgserve.api.diagnosis import run_checks
    from kgserve.store.settings import load_settings

    findings = []
    for finding in run_checks(load_settings(home=home)):
        findings.append(finding._asdict())
        if not as_json:
            print(f"{finding.status:7}  {finding.check:14}  {finding.detail}", flush=True)
    healthy = all(finding["status"] != "failed" for finding in findings)
    if as_json:
        print(json.dumps({"ok": healthy, "checks": findings}))
    raise typer.Exit(0 if healthy else 1)
