"""Names that plainly hold a secret. A new API key makes no new job, and is never hashed."""

from __future__ import annotations

import re
from functools import lru_cache
from types import ModuleType

_OWNERS = (
    "api|access|secret|private|auth|license|subscription|account|signing|"
    "openai|anthropic|claude|gemini|google|azure|aws|mistral|cohere|groq|openrouter|stripe"
)
_SECRET = re.compile(
    rf"(?:^|_)(?:(?:{_OWNERS})_?key(?:_id)?|secret|password|passwd|passphrase|credential|creds"
    r"|auth|authorization|bearer|jwt|cookie|token)s?$"
)
# Language models have tokens too.
_TOKEN_OF_TEXT = re.compile(
    r"(?:^|_)(?:bos|eos|eot|pad|unk|sep|cls|mask|stop|start|end|special|image)_token$"
    r"|(?<!api_)(?<!access_)(?<!auth_)tokens$"
)


def is_secret(name: object, value: object) -> bool:
    """A function such as `get_password` is none, and nor is a number such as `cost_per_token`."""
    if type(name) is not str or callable(value) or type(value) in (int, float, bool, ModuleType):
        return False
    return is_secret_name(name)


def is_secret_name(name: str) -> bool:
    return len(name) <= 64 and _matches(name)


@lru_cache(1024)
def _matches(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower().rstrip("_0123456789")
    return bool(_SECRET.search(words)) and not _TOKEN_OF_TEXT.search(words)
