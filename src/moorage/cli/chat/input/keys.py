"""The keys of the chat's input."""

KEYS = {
    "!COMMAND": "run it yourself, outside the sandbox; the model sees the output",
    "Enter": "send; during a turn, this steers it",
    "Alt-Enter, \\ Enter": "begin a new line",
    "Up, Down, Ctrl-R": "go through or search what you typed before",
    "Ctrl-X Ctrl-E": "write in $EDITOR",
    "Ctrl-C": "interrupt the turn, or else clear the input",
    "Ctrl-T, Ctrl-N": "/resume and /next, which keep your draft and work under a question",
    "Ctrl-D": "leave; a running turn goes on",
}
