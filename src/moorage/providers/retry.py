"""Trying a model request again. Tools run only after a whole reply, so a retry can never repeat one."""

import asyncio
import random
from collections import Counter

from moorage.domain.errors import ModelError
from moorage.domain.provider import ProviderDefinition
from moorage.providers.base import Listener, ModelReply, ModelRequest, Provider, Retry
from moorage.providers.failures import TransientError
from moorage.runtime.backoff import backoff

FIRST_PAUSE = 0.2
LONGEST_PAUSE = 30.0
LONGEST_ASKED_PAUSE = 300.0


class RetryingProvider:
    """A provider that tries again after a passing failure, with growing pauses."""

    def __init__(self, provider: Provider, definition: ProviderDefinition) -> None:
        self._provider = provider
        self._limits = {"request": definition.request_max_retries, "stream": definition.stream_max_retries}

    async def respond(self, request: ModelRequest, listen: Listener) -> ModelReply:
        retries = Counter[str]()
        while True:
            try:
                return await self._provider.respond(request, listen)
            except TransientError as error:
                retries[error.stage] += 1
                count, limit = retries[error.stage], self._limits[error.stage]
                asked = error.retry_after or 0
                if asked > LONGEST_ASKED_PAUSE:
                    raise ModelError(f"{error} (It asks for a pause of {asked:.0f} s. Try again after that.)") from None
                if count > limit:
                    raise
                pause = backoff(FIRST_PAUSE, count - 1, LONGEST_PAUSE) * random.uniform(0.75, 1.25)
                # Threads that were all told the same time should not all come back at it.
                pause = max(pause, asked * random.uniform(1, 1.1))
                await listen(Retry(f"{error} (retry {count} of {limit} in {pause:.1f} s)"))
            await asyncio.sleep(pause)
