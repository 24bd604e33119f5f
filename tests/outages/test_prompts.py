"""The overnight example, with the real OpenAI client and a server that outlives it."""

import asyncio
import json
import os
import random
import re
import sys
from pathlib import Path

import pytest

from cuepool import Journal
from examples.model_api import KEY, SECOND_KEY, ModelApi, sample_prompts

EXAMPLE = Path(__file__).parents[2] / "examples" / "prompts.py"
PROMPTS = sample_prompts()
GOOD = [prompt for prompt in PROMPTS if "FORBIDDEN" not in prompt and "GARBLED" not in prompt]
SUMMARY = "117 prompts answered, 33 rejected"

pytestmark = [pytest.mark.slow, pytest.mark.real_time, pytest.mark.loops("asyncio")]


@pytest.fixture
def start(tmp_path):
    lines = [json.dumps({"prompt": prompt}) for prompt in PROMPTS]
    (tmp_path / "prompts.jsonl").write_text("\r\n".join(lines) + "\r\n\r\n", encoding="utf-8-sig")

    def start(api, key=KEY):
        return asyncio.create_subprocess_exec(
            *[sys.executable, EXAMPLE, "prompts.jsonl", "answers.jsonl", "--url", api.url],
            cwd=tmp_path,
            env={**os.environ, "OPENAI_API_KEY": key},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )

    return start


async def output_of(program):
    return (await program.communicate())[0].decode()


async def test_no_good_prompt_fails_through_an_outage_and_a_run_of_bad_prompts(start):
    # The outage outlasts a prompt's three attempts.
    async with ModelApi(outage_after=40, outage=3.5) as api:
        output = await output_of(await start(api))
    assert SUMMARY in output
    assert re.search("breaker.* is open", output) and re.search("breaker.* has closed", output)
    assert {api.seen[prompt] for prompt in PROMPTS if "GARBLED" not in prompt} == {1}
    assert sum(api.seen[prompt] for prompt in PROMPTS if "GARBLED" in prompt) <= 30 * 5


async def test_with_no_arguments_it_runs_against_the_stand_in():
    program = await asyncio.create_subprocess_exec(
        *[sys.executable, "-W", "error", EXAMPLE],
        env={**os.environ, "OPENAI_API_KEY": KEY},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = await output_of(program)
    assert SUMMARY in output
    assert (program.returncode, "Traceback" in output) == (0, False)


async def test_a_revoked_key_stops_the_run_and_says_why(start):
    async with ModelApi() as api:
        output = await output_of(program := await start(api, "revoked"))
    assert (program.returncode, "Traceback" in output) == (1, False)
    assert re.search("stopped: .*breaker.* has given up.*Incorrect API key", output)


async def test_killed_and_started_again_it_repeats_only_what_was_in_flight(start, tmp_path):
    async with ModelApi() as api:
        for seen in sorted(random.Random(1).sample(range(1, 100), 2)):
            program = await start(api)
            while api.seen.total() < seen:
                await asyncio.sleep(0.005)
            program.kill()
            await program.communicate()
            done = {getattr(it, "value", None) for it in Journal.read(tmp_path / "answers.jsonl")}
            in_flight = {
                prompt for prompt in GOOD if api.seen[prompt] and prompt.upper() not in done
            }
            for prompt in in_flight:
                del api.seen[prompt]
            assert len(in_flight) <= 20
        assert SUMMARY in await output_of(await start(api))
    assert {prompt: api.seen[prompt] for prompt in GOOD} == dict.fromkeys(GOOD, 1)


async def test_accounts_share_the_work_and_a_revoked_one_fails_no_prompt(start, tmp_path):
    (tmp_path / "prompts.jsonl").write_text("\n".join(json.dumps({"prompt": it}) for it in GOOD))
    async with ModelApi() as api:
        output = await output_of(await start(api, f"revoked,{KEY}, {SECOND_KEY}"))
        assert "117 prompts answered, 0 rejected" in output
        assert min(api.seen_by_key[KEY], api.seen_by_key[SECOND_KEY]) >= 20
        assert KEY not in output and SECOND_KEY not in output
        # The journal takes a rerun with other accounts.
        assert "117 prompts answered, 0 rejected" in await output_of(await start(api))
    assert {api.seen[prompt] for prompt in GOOD} == {1}
