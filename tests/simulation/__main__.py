"""The long simulation: `python -m tests.simulation [steps [seed]]`."""

import itertools
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

from .. import loops
from .test_simulation import explore


def run_share(steps, seeds):
    warnings.simplefilter("error")
    done = 0
    for seed, new_loop in zip(seeds, itertools.cycle(loops.VIRTUAL.values()), strict=False):
        done += explore(new_loop, seed, examples=100, least_steps=100)
        if done >= steps:
            break
    return done


def main(steps=1_000_000, first_seed=0):
    shares = os.cpu_count() or 1
    seeds = [range(first_seed + share, sys.maxsize, shares) for share in range(shares)]
    with ProcessPoolExecutor(shares) as processes:
        done = sum(processes.map(run_share, itertools.repeat(steps / shares), seeds))
    print(f"{done:,} steps on {', '.join(loops.VIRTUAL)}: every check held")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
