"""The keys that complete, queue, interrupt and paste, and the help on all of the input's keys."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from prompt_toolkit.filters import Condition, Filter, is_searching

if TYPE_CHECKING:
    from moorage.cli.chat.commands.base import Chat
    from moorage.cli.chat.input.composer import Composer

KEYS = {
    "Enter": "send; during a turn, this steers it",
    "Tab": "complete, or else queue for after the turn",
    "Alt-Up": "take the last queued message back",
    "Esc": "close the menu, or else interrupt the turn",
    "Alt-Enter, \\ Enter": "begin a new line",
    "@FILE, $SKILL": "name a file, or use a skill",
    "Ctrl-V": "paste an image; a path attaches one too",
    "!COMMAND": "run it yourself, outside the sandbox",
    "Up, Down, Ctrl-R": "go through or search what you typed",
    "Ctrl-X Ctrl-E": "write in $EDITOR",
    "Ctrl-C": "interrupt the turn, or else clear the input",
    "Ctrl-T, Ctrl-N": "/resume and /next, also under a question",
    "Ctrl-D": "leave; a running turn goes on",
}
_ESCAPE_SECONDS = 0.05
"""An Esc that nothing follows for this long is the key, and not the start of another key's sequence."""


def bind_keys(chat: "Chat", composer: "Composer") -> None:
    screen, menu = chat.screen, composer.menu
    screen.app.ttimeoutlen = _ESCAPE_SECONDS
    pressed = screen.app.key_processor
    is_alone = Condition(lambda: len(pressed.key_buffer) == 1 and not pressed.input_queue)  # so not Alt and a key
    has_menu = screen.is_writing & Condition(lambda: bool(menu.choices))

    def bind(keys: str, when: Filter, action: Callable[[], object]) -> None:
        screen.keys.add(*keys.split(), filter=when, eager=keys == "escape")(lambda _: action())

    def tab() -> None:
        menu.open()
        if menu.word:
            menu.choose()
        else:
            composer.queue_draft()

    bind("tab", screen.is_writing, tab)
    bind("enter", has_menu & Condition(lambda: menu.would_change_word), menu.choose)
    bind("up", has_menu, lambda: menu.move(-1))
    bind("down", has_menu, lambda: menu.move(1))
    bind("escape", is_alone & ~is_searching & Condition(lambda: composer.is_busy), composer.interrupt)
    bind("escape", is_alone & screen.is_writing & Condition(lambda: bool(menu.drawn())), menu.close)
    bind("escape up", screen.is_writing, lambda: composer.submit("/unqueue"))
    bind("c-v", screen.is_writing, composer.paste_image)
