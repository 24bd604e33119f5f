"""The store on a Redis or Valkey server, where a request is one run of a Lua script."""

from __future__ import annotations

import json
import re
from hashlib import sha1
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, NoPermissionError, NoScriptError, ResponseError
from redis.retry import Retry

from . import ledger, protocol
from .protocol import FORMAT, Misconfigured, Refusal, Reply, Request, StoreDown, WrongFormat

_TIMEOUT = 2.0
_CONSTANTS = {name: it for name, it in (vars(protocol) | vars(ledger)).items() if type(it) is int}
SCRIPT = "".join(f"local {name} = {value}\n" for name, value in _CONSTANTS.items()) + "".join(
    files("cuepool._shared").joinpath(it).read_text("utf-8") for it in ("ledger.lua", "records.lua")
)
# redis-py raises the last two for a wrong option in the URL.
_SETUP_ERRORS = AuthenticationError, NoPermissionError, TypeError, ValueError
_FORBIDDEN = re.compile(r"can't run this command|ACL failure|(unknown|unsupported).* command", re.I)


class RedisStore:
    def __init__(self, url: str, name: str) -> None:
        self._url = url
        self._prefix = f"cuepool:{{{name}}}:"  # the braces put a name's entries in one hash slot
        self._digest = sha1(SCRIPT.encode(), usedforsecurity=False).hexdigest()
        self._client: redis.Redis | None = None

    def exchange(self, request: Request) -> Reply:
        names = [*(update["name"] for update in request["updates"]), "backup"]
        keys = [self._prefix + name for name in names]
        try:
            found, *answer = self._run_script(keys, json.dumps(request, separators=(",", ":")))
        except Exception as error:
            # After a failover this connection still leads to the old primary, and a new one won't.
            self.close()
            problem = self._without_password(f"{type(error).__name__}: {error}")
            is_setup = isinstance(error, _SETUP_ERRORS) or _FORBIDDEN.search(problem)
        else:
            if found != FORMAT:
                raise WrongFormat(found)
            return _decode_reply(*answer)
        # Raised out here, so that an error which may show the password is not its context.
        raise Misconfigured(problem) if is_setup else StoreDown(problem)

    def _run_script(self, keys: list[str], argument: str) -> Any:
        if self._client is None:
            self._client = redis.Redis.from_url(
                self._url,
                socket_timeout=_TIMEOUT,
                socket_connect_timeout=_TIMEOUT,
                retry=Retry(NoBackoff(), 0),  # a request that is sent twice books twice
                protocol=2,  # version 3 starts with HELLO, which many proxies refuse
            )
        try:
            return self._client.evalsha(self._digest, len(keys), *keys, argument)
        except ResponseError as error:
            if not isinstance(error, NoScriptError) and "evalsha" not in str(error).lower():
                raise
        # EVAL caches the script as SCRIPT LOAD would, and more proxies allow it.
        return self._client.eval(SCRIPT, len(keys), *keys, argument)

    def _without_password(self, text: str) -> str:
        """A server repeats the arguments of a command that it does not know."""
        url = urlsplit(self._url)
        for password in [unquote(url.password or ""), *parse_qs(url.query).get("password", ())]:
            text = text.replace(password, "***") if password else text
        return text

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close()


def _decode_reply(outcome: bytes, eviction: bytes | str, is_contended: int, *times: int) -> Reply:
    now, epoch, intact_until, kept_until, held_until = times
    starts, refusals = json.loads(outcome)  # Lua writes an empty list as {}
    return Reply(
        now,
        epoch,
        intact_until,
        kept_until,
        held_until,
        bool(is_contended),
        [it or [] for it in starts],
        [Refusal(*it) for it in refusals],
        # The URL may set `decode_responses`.
        eviction.decode() if isinstance(eviction, bytes) else eviction,
    )
