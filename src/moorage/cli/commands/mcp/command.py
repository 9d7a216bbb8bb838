"""`moorage mcp ACTION`. Each action's module is imported only when it runs."""

from argparse import Namespace
from importlib import import_module

_HANDLERS = {
    "add": ("edit", "add"),
    "remove": ("edit", "remove"),
    "import": ("importing", "import_servers"),
    "login": ("login", "login"),
    "logout": ("login", "logout"),
    "list": ("inspect", "list_servers"),
    "tools": ("inspect", "tools"),
    "call": ("call", "call"),
    "logs": ("logs", "logs"),
    "restart": ("inspect", "restart"),
}


def run(options: Namespace) -> int:
    module, function = _HANDLERS[options.action]
    code: int = getattr(import_module(f"moorage.cli.commands.mcp.{module}"), function)(options)
    return code
