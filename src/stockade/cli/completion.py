"""`stockade completion`: prints a shell's completion script."""

from stockade.cli.parsing import Arguments, Commands, command
from stockade.client.api import Api


def register(commands: Commands) -> None:
    parser = command(
        commands, "completion", show, 'print shell completion; use it as: eval "$(stockade completion bash)"'
    )
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def show(_: Api, arguments: Arguments) -> None:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["stockade"], shell=arguments.shell))
