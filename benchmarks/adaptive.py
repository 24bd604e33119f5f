"""Unknown limits: `Adaptive(500)` against simulated services on virtual time, and against nginx."""

import asyncio
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from cuepool import Adaptive, Pool, http_overload
from tests.pacing.nginx import MISSING, NGINX, limited_client
from tests.pacing.simulation import (
    FAULTS,
    KINDS,
    Scenario,
    compare,
    draw,
    draw_quota,
    draw_trouble,
    is_within_chance,
    simulate,
    simulate_quota,
)

from .harness import heading, row, verdict

SEEDS = range(10_000, 10_040)  # the controller was not tuned on these
RATES = [(100, 0), (200, 0), (200, 10), (1000, 50)]  # nginx's, each with its burst
TARGET = "85%, 5%, 2x"
COLUMNS = [
    "jobs that met it",
    "share: median, worst",
    "refused: worst",
    "latency: worst",
    "tasks lost",
    "target",
]
CORNERS = {
    "cap of 300, a job of 10 round trips": Scenario("cap", 300, 0.1),
    "queue of 100, a job of 20 round trips": Scenario("queue", 100, 0.1, 2000),
    "cap of 20, Retry-After 1 s, a job of 7 s": Scenario("cap", 20, 0.05, retry_after=1),
    "cap of 100, refusals as slow as calls": Scenario("cap", 100, 0.1, 6000, refusal_time=1),
    "queue of 1, exponential latency": Scenario("queue", 1, 0.1, noise="exponential"),
}


def run_all(run, jobs):
    with ProcessPoolExecutor() as processes:
        return list(processes.map(run, jobs))


def summarise(title, service, variant, outcomes):
    shares, met = [it.share for it in outcomes], sum(it.met for it in outcomes)
    row(
        service,
        variant,
        f"{met} of {len(outcomes)}",
        f"{median(shares):.0%}, {min(shares):.0%}",
        f"{max(it.refused for it in outcomes):.1%}",
        f"{max(it.slowdown for it in outcomes):.2f}x",
        sum(it.lost for it in outcomes),
        verdict(f"{title}, {service}, {variant}", TARGET, met == len(outcomes)),
    )


def grid(title, kinds, retry_after=None, shortest=0):
    heading(title, "service", "limit", *COLUMNS)
    for kind in kinds:
        for changing in [False, True]:
            drawn = [draw(kind, seed, changing=changing, retry_after=retry_after) for seed in SEEDS]
            scenarios = [it for it in drawn if it.calls / it.throughput >= shortest]
            limit = "changing" if changing else "steady"
            summarise(title, kind, limit, run_all(simulate, scenarios))


def quotas():
    title = "Quotas of 60 to 600 in each clock minute"
    heading(title, "service", "Retry-After", *COLUMNS)
    for retry_after in [False, True]:
        drawn = [draw_quota(seed, retry_after=retry_after) for seed in SEEDS]
        summarise(title, "quota", "yes" if retry_after else "no", run_all(simulate_quota, drawn))


def faults():
    columns = "jobs that met it", "time over a fixed pool's: median, worst", "lost: fixed, adaptive"
    heading("Failures that load does not cause", "fault", *columns, "target")
    for fault in FAULTS:
        comparisons = run_all(compare, [draw_trouble(fault, seed) for seed in SEEDS])
        ratios = [it.adaptive.seconds / it.fixed.seconds for it in comparisons]
        met = sum(it.met for it in comparisons)
        lost_fixed = sum(it.fixed.lost for it in comparisons)
        lost = sum(it.adaptive.lost for it in comparisons)
        all_met = met == len(SEEDS) and is_within_chance(lost, lost_fixed)
        row(
            fault,
            f"{met} of {len(SEEDS)}",
            f"{median(ratios):.2f}x, {max(ratios):.2f}x",
            f"{lost_fixed}, {lost}",
            verdict(f"Adaptive, {fault}", "1.5x + 10 s", all_met),
        )


def corners():
    heading("Hard corners", "job", "share", "refused", "latency")
    for name, scenario in CORNERS.items():
        it = simulate(scenario)
        row(name, f"{it.share:.0%}", f"{it.refused:.1%}", f"{it.slowdown:.2f}x")


async def against_nginx():
    heading("3,000 requests to nginx", "rate", "burst", "share", "refused", "target")
    for rate, burst in RATES:
        async with limited_client(rate, burst) as client:
            pool = Pool(Adaptive(500), retry=8, overload=http_overload)
            began = time.monotonic()
            await pool.map(client.get, range(3000))
            share = (client.accepted - burst) / (time.monotonic() - began) / rate
        refused = client.refused / (client.accepted + client.refused)
        met = share >= 0.85 and refused <= 0.05
        target = verdict(f"Adaptive, nginx {rate}/{burst}", "85%, 5%", met)
        row(rate, burst, f"{share:.0%}", f"{refused:.1%}", target)


def main():
    grid("No Retry-After", KINDS)
    grid("Retry-After of 1 s, jobs of a minute or more", KINDS[:3], retry_after=1, shortest=60)
    quotas()
    faults()
    corners()
    if NGINX:
        asyncio.run(against_nginx())
    else:
        print(f"\nSkipped: {MISSING}")
