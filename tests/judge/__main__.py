"""Plays seeded sequences on the real control plane, and judges them: `python -m tests.judge --seeds 0-99`."""

import argparse
import multiprocessing
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from tests.judge.driver import play
from tests.judge.sequences import from_seed, with_karpenter


def seeds(text):
    ranges = [part.partition("-") for part in text.split(",")]
    return [seed for first, _, last in ranges for seed in range(int(first), int(last or first) + 1)]


def arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.judge", description=__doc__)
    parser.add_argument("--seeds", type=seeds, required=True, help="such as 7, 0-99 or 3,10-12")
    parser.add_argument("--karpenter", action="store_true", help="other sequences, with Karpenter pools")
    parser.add_argument(
        "--jobs", type=int, default=5, help="sequences at once; most of their time is waiting"
    )
    own = Path(sys.executable).with_name("nodepools")
    parser.add_argument("--nodepools", type=Path, default=own, help="the command, in a virtual environment")
    parser.add_argument("--older", action="store_true", help="it has no settleSeconds or allowDisruption")
    parser.add_argument("--logs", type=Path, help="where to keep the logs of sequences that fail")
    parser.add_argument("--list", action="store_true", help="only say what each seed would do")
    return parser.parse_args()


def describe(sequence):
    episodes = ", ".join(map(str, sequence.episodes))
    return f"{sequence.name:>3} {sequence.kind:<4} {episodes} ({' '.join(sequence.shapes)})"


def main():
    args, started = arguments(), time.monotonic()
    sequences = list(map(with_karpenter if args.karpenter else from_seed, args.seeds))
    if args.list:
        print("\n".join(map(describe, sequences)))
        return 0
    logs = (args.logs or Path(tempfile.gettempdir())).absolute()
    logs.mkdir(parents=True, exist_ok=True)
    home = Path(tempfile.mkdtemp(prefix="judge-", dir=logs))
    rules, runs, failed = Counter(), [], 0
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as lanes:
        playing = {
            lanes.submit(play, each, args.nodepools.absolute(), home, args.older): each for each in sequences
        }
        for future in as_completed(playing):
            sequence = playing[future]
            try:
                outcome = future.result()
            except Exception as error:
                lines, exits = [repr(error)], "not judged"
                rules["not-judged"] += 1
            else:
                lines = list(map(str, outcome.findings))
                exits = " ".join(run.ending for run in outcome.runs)
                rules.update(finding.rule for finding in outcome.findings)
                runs += outcome.runs
            print(f"{'FAIL' if lines else 'ok  '} {describe(sequence)}: {exits}", flush=True)
            if lines:
                failed += 1
                print(*(f"       {line}" for line in [*lines, home / sequence.name / "log.txt"]), sep="\n")
            else:
                shutil.rmtree(home / sequence.name)
    for folder in home.glob("first-*") if failed else [home]:
        shutil.rmtree(folder)
    seconds = time.monotonic() - started
    print(f"{len(sequences)} sequences of {len(runs)} runs in {seconds:.0f} s: {failed} failed")
    print(f"{sum(run.refused for run in runs)} refusals, {rules['false-blocker']} false blockers")
    for rule, count in rules.most_common():
        print(f"{count:>4} {rule}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
