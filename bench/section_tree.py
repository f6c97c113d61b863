"""`patch` and `audit` on a large GitOps tree, against parsing it once."""

import json
import os
import shutil
from pathlib import Path

import gitops
from measure import Case, medians
from options import Options
from processes import output_of, require
from tables import median_of, megabytes, paragraph, ratio, seconds, table

BASELINE = "Parse once, on one thread"


def write(files: gitops.Files, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    os.sync()  # or the timed command's fsync would pay for these writes


def run(options: Options, scratch: Path) -> None:
    require(options.parse_once.exists(), f"there is no {options.parse_once}: give --parse-once")
    tree, copy, advice = scratch / "tree", scratch / "copy", scratch / "advice.json"
    sample = json.loads(output_of([options.binary, "analyze", "--sample", "-o", "json"], scratch))
    files, analysis = gitops.generate(options.seed, options.files, sample)
    require(analysis["containers"], f"{options.files} files do not hold one namespace: give more --files")
    write(files, tree)
    advice.write_text(json.dumps(analysis, indent=2))

    def changed() -> int:
        return sum((copy / name).read_text() != text for name, text in files.items())

    patch: list[str | Path] = [options.binary, "patch", "--advice", advice, "--min-confidence", "low"]
    cases = {
        BASELINE: Case([options.parse_once, tree], prints=str(options.files)),
        "`patch --advice FILE TREE`": Case([*patch, tree], prints="\n@@ "),
        "`patch --advice FILE TREE --write`": Case(
            [*patch, copy, "--write"],
            prepare=lambda: write(files, copy),
            check=lambda: require(changed(), "patch --write changed no file"),
        ),
        "`audit TREE`": Case([options.binary, "audit", tree], prints="quota-cpu-limit"),
    }
    costs = medians(cases, options.runs, scratch)

    paragraph("## A large GitOps tree")
    paragraph(
        f"{len(files):,} generated YAML files ({sum(map(len, files.values())) / 1e6:.1f} MB) with "
        f"{len(analysis['containers']):,} Deployments, of which {advice.stat().st_size / 1e6:.1f} MB of advice "
        f"changes {changed():,}; {median_of(options.runs)}."
    )
    table(
        ["Command", "Wall time", "Times the parse", "Peak memory"],
        (
            [name, seconds(cost.seconds), ratio(cost.seconds, costs[BASELINE].seconds), megabytes(cost.peak_bytes)]
            for name, cost in costs.items()
        ),
    )
