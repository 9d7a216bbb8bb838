"""What people and programs see of moorage: each command's help, and the public names of the Python packages."""

import dataclasses
import inspect
import re
from importlib import import_module

from snapshots import assert_unchanged

PUBLIC_MODULES = ("moorage.client", "moorage.client.blocking", "moorage.testing")


def help_texts(world, *words):
    """The help of this command, and of each command or action that it lists."""
    done = world.run(*words, "--help")
    assert (done.returncode, done.stderr) == (0, "")
    texts = {"_".join(("moorage", *words)): done.stdout}
    if words:
        actions = done.stdout.partition("\nactions:\n")[2].partition("\n\n")[0]
        below = re.findall(r"^    ([a-z][\w-]*)", actions, re.M)
    else:
        below = re.findall(r"^  ([a-z][\w-]*)", done.stdout.partition("\noptions:\n")[0], re.M)
    for name in below:
        texts |= help_texts(world, *words, name)
    return texts


def test_every_help_text_matches_its_snapshot(world):
    assert_unchanged("help", help_texts(world))


def parameters(function):
    """The signature without its annotations, which name internal modules. Only plain defaults are spelled out."""
    signature, plain = inspect.signature(function), []
    for each in signature.parameters.values():
        is_plain = each.default is each.empty or isinstance(each.default, str | int | float | tuple | None)
        plain.append(each.replace(annotation=each.empty, default=each.default if is_plain else ...))
    return str(signature.replace(parameters=plain, return_annotation=signature.empty)).replace("=Ellipsis", "=...")


def described(name, value, public):
    """One line for the name, and for a class one more for each public member that moorage gave it."""
    if inspect.isfunction(value):
        return [f"def {name}{parameters(value)}"]
    if not inspect.isclass(value):
        return [name]
    ours = [each for each in value.__mro__ if each.__module__.startswith("moorage.")]
    bases = [each.__name__ for each in value.__mro__[1:-1] if each in public or each.__module__ == "builtins"]
    lines = [f"class {name}({', '.join(bases)})".removesuffix("()")]
    fields = getattr(value, "__struct_fields__", None) or getattr(value, "_fields", ())
    if dataclasses.is_dataclass(value):
        fields = [each.name for each in dataclasses.fields(value)]
    if fields:
        lines.append(f"    fields: {', '.join(fields)}")
    members = {member for each in ours for member in (*vars(each), *inspect.get_annotations(each))}
    protocols = {"__aenter__", "__aiter__", "__await__", "__enter__", "__iter__"}
    for member in sorted(each for each in members - {*fields} if each[0] != "_" or each in protocols):
        found = getattr(value, member, None)
        kind = "async def" if inspect.iscoroutinefunction(found) else "def"
        lines.append(f"    {kind} {member}{parameters(found)}" if inspect.isroutine(found) else f"    {member}")
    return lines


def test_the_public_python_names_match_their_snapshot():
    texts = {}
    for module in map(import_module, PUBLIC_MODULES):
        public = {name: getattr(module, name) for name in sorted(module.__all__)}
        lines = [line for name, value in public.items() for line in described(name, value, [*public.values()])]
        texts[module.__name__] = "\n".join([*lines, ""])
    assert_unchanged("python", texts)
