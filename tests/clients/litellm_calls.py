"""Calls through litellm. Import it only from here, as it fetches files unless told not to."""

import asyncio
import os

os.environ.update(
    LITELLM_OFFLINE_MODE="true",
    LITELLM_LOCAL_MODEL_COST_MAP="true",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="true",
    LITELLM_LOCAL_AUTOROUTER_PRESETS="true",
    LITELLM_LOCAL_BLOG_POSTS="true",
    LITELLM_LOCAL_POLICY_TEMPLATES="true",
    LITELLM_MODE="PRODUCTION",  # or it looks for a .env file
    HF_HUB_OFFLINE="1",
)

import litellm

from .common_calls import MESSAGES

litellm.telemetry = False
litellm.suppress_debug_info = True

ANTHROPIC, GEMINI, OPENAI = "anthropic/m", "gemini/m", "openai/m"


def _options(url, model, timeout):
    return {
        "model": model,
        "messages": MESSAGES,
        "api_base": url,
        "api_key": "dummy",
        "timeout": timeout,
        "max_retries": 0,
    }


def with_litellm(url, model, timeout=30, stream=False):
    list(litellm.completion(**_options(url, model, timeout), stream=stream))


def with_litellm_async(url, model, timeout=30):
    async def call():
        try:
            await litellm.acompletion(**_options(url, model, timeout))
        finally:
            await litellm.close_litellm_async_clients()

    asyncio.run(call())
