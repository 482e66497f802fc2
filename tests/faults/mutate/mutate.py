#!/usr/bin/env python3
"""Plant bugs in a copy of ops/, one at a time, and report what catches each.

The status is 1 if the tests miss a bug or verify misses one that it should see, and 2 if nothing
could be measured.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import NamedTuple

from checkers import Checkers, Verdict
from mutations import MUTATIONS, Mutation, find_misfits
from scratch import Scratch, Trouble

ROOT = Path(__file__).resolve().parents[3]

NO_CHANGE = "- changes no result"
SHARED = "- the reference shares it"


class Row(NamedTuple):
    tests: str | None
    verify: str | None
    why_missed: str  # by verify
    suite: str | None


def print_line(name: str, tests: str, verify: str, suite: str) -> None:
    print(f"{name:<34}{tests:<17}{verify:<36}{suite}", flush=True)


def check_baseline(checkers: Checkers, scratch: Scratch) -> Verdict:
    def require_pass(checker: str, failure: str | None) -> None:
        if failure:
            raise Trouble(f"without a bug, {checker} failed ({failure}); see {scratch.log}")

    require_pass("the tests", checkers.tests("parallel"))
    require_pass("suite --quick", checkers.suite())
    baseline = checkers.verify()
    require_pass("verify", baseline.catch or baseline.obstacle)
    return baseline


def explain_miss(mutation: Mutation, verdict: Verdict, baseline: Verdict) -> str:
    if verdict.obstacle:
        return f"MISSED ({verdict.obstacle})"
    if verdict.reference != baseline.reference:
        return SHARED
    if verdict.parallel != baseline.parallel:
        return "MISSED: it changes results"
    # Equal results excuse only a bug that no configuration could show.
    return NO_CHANGE if mutation.only_costs else "MISSED: no configuration reaches it"


def measure(mutation: Mutation, checkers: Checkers, baseline: Verdict) -> Row:
    verdict = checkers.verify()
    return Row(
        tests=checkers.tests("parallel" if mutation.file.startswith("parallel/") else "ops"),
        verify=verdict.catch,
        why_missed="" if verdict.catch else explain_miss(mutation, verdict, baseline),
        suite=checkers.suite(),
    )


def report(mutations: list[Mutation]) -> bool:
    """Whether every bug that should be caught was."""
    started = time.monotonic()
    scratch = Scratch(ROOT, ROOT / "build-mutate")
    checkers = Checkers(scratch)
    print("mutate: building and checking a copy without a bug", file=sys.stderr)
    baseline = check_baseline(checkers, scratch)

    print_line("bug", "tests", "verify", "suite --quick")
    rows = []
    for mutation in mutations:
        with scratch.planted(mutation):
            row = measure(mutation, checkers, baseline)
        print_line(
            mutation.name, row.tests or "MISSED", row.verify or row.why_missed, row.suite or "-"
        )
        rows.append(row)

    by_tests = sum(bool(row.tests) for row in rows)
    by_verify = sum(bool(row.verify) for row in rows)
    by_suite = sum(bool(row.suite) for row in rows)
    unchanged = sum(row.why_missed == NO_CHANGE for row in rows)
    shared = sum(row.why_missed == SHARED for row in rows)
    missed = len(rows) - by_verify - unchanged - shared
    print(
        f"\nOf {len(rows)} bugs the tests caught {by_tests}, verify {by_verify}"
        f" and suite --quick {by_suite}, in {time.monotonic() - started:.0f} s.\n"
        f"Of those that verify did not, {unchanged} change no result, the reference shares"
        f" {shared}, and {missed} should have been caught."
    )
    return by_tests == len(rows) and missed == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev mutate", description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""], help="parts of the bugs' names")
    parser.add_argument("--check", action="store_true", help="only see that each bug has a place")
    arguments = parser.parse_args()
    for part in arguments.parts:
        if not any(part in bug.name for bug in MUTATIONS):
            parser.error(f"no bug's name contains {part!r}")
    chosen = [bug for bug in MUTATIONS if any(part in bug.name for part in arguments.parts)]
    try:
        if misfits := find_misfits(ROOT):
            raise Trouble("\nmutate: ".join(misfits))
        return 0 if arguments.check or report(chosen) else 1
    except Trouble as trouble:
        print(f"mutate: {trouble}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
