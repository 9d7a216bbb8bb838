"""The options and help of `moorage completion`."""

from moorage.cli.args.parser import Parser


def add_options(parser: Parser) -> None:
    parser.details = "It completes commands, flags, paths, servers, profiles and threads, and never starts the daemon."
    parser.examples = [
        'eval "$(moorage completion bash)"  # in ~/.bashrc',
        'eval "$(moorage completion zsh)"   # in ~/.zshrc, after compinit',
        "moorage completion fish | source   # in ~/.config/fish/config.fish",
    ]
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell that will read the script")
