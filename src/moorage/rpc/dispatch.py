"""Calling a row of a front's method table with the params of a request."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from moorage.domain.errors import MoorageError, out_of_memory
from moorage.wire.bulk import RawJson
from moorage.wire.codec import decode, decode_to_act_on
from moorage.wire.jsonrpc import RpcError

C = TypeVar("C")

TypedMethod = tuple[type[Any], Callable[[C, Any], Awaitable[Any]]]
"""The shape of a method's params, and its handler, which takes the client's connection and those params."""


async def dispatch(
    method: TypedMethod[C], connection: C, params: RawJson, refusal: Callable[[ValueError | MoorageError], RpcError]
) -> Any:
    """Decodes the params, and returns the handler's result.

    `refusal` gives the protocol's own error: for a ValueError if the params do not fit, or for the handler's failure.
    A shape sets `passes_on` if its untyped members only go on to a server, so that they may be of any weight.
    """
    shape, handle = method
    try:
        passes_on = getattr(shape, "passes_on", False)
        given = decode(params, shape, passes_on=True) if passes_on else decode_to_act_on(params, shape)
    except ValueError as error:
        raise refusal(error) from None
    try:
        return await handle(connection, given)
    except MoorageError as error:
        if out_of_memory(error):  # which is no fault of the request's
            raise
        raise refusal(error) from None
