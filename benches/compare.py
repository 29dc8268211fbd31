"""Run the benchmark's scenarios, print each as a Markdown table, and keep the figures in `results.json`."""

import argparse
import json
from pathlib import Path

from application import application, python_threads
from changing import many_indexes, stale, stream
from daily import daily
from formats import formats
from hard_plans import hard_plans
from memory import long_reader, many_statements, memory
from never_slower import never_slower, sweep
from peers import Figures, builds, lookups, zstd
from prepared import prepared
from python_package import engines, streaming, unserved
from remote import remote
from scaling import clients, commit_size, lineage, many_files, no_index, one_partition, refresh, sizes, writers
from search import common_search, search, search_builds, search_scaling, source_code
from star import star
from suggestions import suggestions
from tables import Bench
from whole_rows import seek_maps, whole_rows, whole_rows_by_writer, whole_rows_past_the_cache

SCENARIOS = {
    scenario.__name__: scenario
    for scenario in [
        *(lookups, prepared, zstd, many_files, remote, star, builds, writers, sizes, never_slower, sweep),
        *(search, search_builds, search_scaling, common_search, source_code, suggestions),
        *(application, python_threads, one_partition, hard_plans, many_statements, engines, unserved, streaming),
        *(clients, no_index, refresh, commit_size, lineage, memory, long_reader, formats),
        *(whole_rows, whole_rows_by_writer, whole_rows_past_the_cache, seek_maps),
        *(stale, stream, many_indexes, daily),
    ]
}


def markdown(figures: Figures) -> str:
    columns = list(next(iter(figures.values())))
    cells = [
        [name, *(f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in row.values())]
        for name, row in figures.items()
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [["", *columns], ["---"] * (len(columns) + 1), *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timer", type=Path, help="the release build of timer.rs")
    parser.add_argument("shell", type=Path, help="the release build of dfindex")
    parser.add_argument("folder", type=Path, help="where tables and results are kept")
    parser.add_argument("scenarios", nargs="*", help=f"any of {', '.join(SCENARIOS)}; by default all")
    args = parser.parse_args()
    if unknown := set(args.scenarios) - set(SCENARIOS):
        parser.error(f"there is no scenario {unknown.pop()}: use {', '.join(SCENARIOS)}")

    bench, path = Bench(args.timer, args.shell, args.folder.resolve()), args.folder / "results.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    for name in args.scenarios or SCENARIOS:
        results[name] = SCENARIOS[name](bench)
        print(f"## {name}\n\n{SCENARIOS[name].__doc__}\n\n{markdown(results[name])}\n", flush=True)
        path.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
