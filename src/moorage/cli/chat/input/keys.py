"""The keys that complete, queue, interrupt and paste."""

from collections.abc import Callable

from prompt_toolkit.filters import Condition, Filter, is_searching

from moorage.cli.chat.commands.base import Chat
from moorage.cli.chat.input.composer import Composer

_ESCAPE_SECONDS = 0.05
"""An Esc that nothing follows for this long is the key, and not the start of another key's sequence."""


def bind_keys(chat: Chat, composer: Composer) -> None:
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
    bind("escape", is_alone & ~is_searching & Condition(lambda: composer.can_interrupt), composer.interrupt)
    bind("escape", is_alone & screen.is_writing & Condition(lambda: bool(menu.drawn())), menu.close)
    bind("escape", is_alone & Condition(lambda: chat.questions.is_own_open), chat.questions.dismiss)
    bind("c-c", Condition(lambda: chat.questions.is_own_open), chat.questions.dismiss)
    bind("escape up", screen.is_writing, lambda: composer.submit("/unqueue"))
    bind("s-tab", screen.is_writing, lambda: composer.submit("/plan"))
    bind("c-v", screen.is_writing, composer.paste_image)
