"""Fuzzes each parser in turn with atheris, then looks for input on which its time grows faster than its size.

python -m fuzz.run [--seconds N] [TARGET ...]       from tests/; `make fuzz` does this
python -m fuzz.run --repeat FILE TARGET             runs one finding again, without atheris
"""

import argparse
import gc
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from random import Random

from fuzz.target import TARGETS

WORK = Path(__file__).parents[2] / ".fuzz"
LONGEST_INPUT = 1500
PUMPED_BYTES = 16_000
FEWEST_REPEATS = 1000
PATIENCE_SECONDS = 5


def load_targets():
    for name in ("config", "import", "patch", "shell", "wire"):
        import_module(f"fuzz.{name}_targets")
    return TARGETS


def cpu_seconds(check, data):
    gc.disable()
    start = time.process_time()
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE_SECONDS)
    try:
        with suppress(Overdue):
            check(data)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        gc.enable()
    return time.process_time() - start


class Overdue(BaseException):
    pass


def give_up(*_):
    raise Overdue


def places_to_repeat(seeds, corpus, seconds):
    """What comes before, what is repeated, and what follows: each line or event of the seeds, then random parts."""
    for seed in seeds:
        for line in re.finditer(rb".+\n+", seed):
            yield seed[: line.start()], line[0], seed[line.start() :]
    roll, end = Random(), time.monotonic() + seconds
    while time.monotonic() < end:
        data = roll.choice(roll.choice((seeds, corpus))) or b" "
        at = roll.randrange(len(data))
        yield data[:at], data[at : at + roll.choice((1, 1, 2, 3, 4, 6, 10, 30))], roll.choice((data[at:], b""))


def slow_input(name, seconds):
    """Gives the number of long inputs that were tried, and what failed, if anything did."""
    check, seeds = TARGETS[name]
    corpus, tries = [each.read_bytes() for each in (WORK / name / "corpus").iterdir()], 0
    signal.signal(signal.SIGVTALRM, give_up)
    for tries, (before, part, rest) in enumerate(places_to_repeat(seeds, corpus, seconds), 1):
        times = max(PUMPED_BYTES // len(part), FEWEST_REPEATS)
        small, large = (before + part * count + rest for count in (times, 4 * times))
        try:
            first = cpu_seconds(check, tried := small)
            if first < 0.03 or cpu_seconds(check, tried := large) < min(9 * first, PATIENCE_SECONDS * 0.9):
                continue
            fault = "slow"
        except Exception as error:
            fault = f"{error!r:.200}"
        (path := WORK / name / "pumped").write_bytes(tried)
        return tries, f"{fault} on many {part!r:.80} after {before[-40:]!r}: {path}"
    return tries, None


def fuzz_here(name, seconds):
    import atheris

    with atheris.instrument_imports(include=["moorage"]):
        load_targets()
    folder = WORK / name
    flags = [f"-max_total_time={seconds}", f"-max_len={LONGEST_INPUT}", "-timeout=20", "-print_final_stats=1"]
    atheris.Setup([name, str(folder / "corpus"), f"-artifact_prefix={folder}/", *flags], TARGETS[name].check)
    atheris.Fuzz()


def fuzz(name, seconds):
    """Whether nothing was found."""
    (corpus := WORK / name / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(TARGETS[name].seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    # libFuzzer ends the process that it runs in.
    with open(log := WORK / name / "log", "wb") as output:
        command = [sys.executable, "-m", "fuzz.run", "--here", f"--seconds={seconds}", name]
        failed = subprocess.run(command, stdout=output, stderr=output).returncode
    runs = re.findall(rb"number_of_executed_units: (\d+)", log.read_bytes()) or [0]
    tries, fault = (0, f"failed: see {log}") if failed else slow_input(name, seconds / 4)
    print(f"{name:18}{int(runs[-1]):>10,} runs{tries:>8,} long inputs  {fault or 'ok'}", flush=True)
    return not fault


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET")
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    parser.add_argument("--repeat", type=Path, metavar="FILE")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        fuzz_here(options.targets[0], options.seconds)
    if unknown := set(options.targets) - set(load_targets()):
        parser.error(f"there is no target {min(unknown)}. Choose from {', '.join(TARGETS)}.")
    if options.repeat:
        for name in options.targets:
            TARGETS[name].check(options.repeat.read_bytes())
    elif sum(not fuzz(name, options.seconds) for name in options.targets or TARGETS):
        sys.exit(1)


if __name__ == "__main__":
    main()
