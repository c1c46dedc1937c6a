"""`PYTHONPATH=tests python -m lab COMMAND...` runs COMMAND in the lab, with a throw-away install."""

import signal
import subprocess
import sys

import lab
from lab.namespaces import shell_status


def main(argv):
    if not argv:
        sys.exit("usage: python -m lab COMMAND...")
    lab.enter()
    with lab.Internet() as internet, lab.Stockade(internet.ca_file) as stockade:
        try:
            command = subprocess.Popen(argv, env=stockade.env)
        except OSError as error:
            print(f"lab: {argv[0]}: {error.strerror}", file=sys.stderr)
            return 127
        # The command decides what a signal means; the clean-up runs once it has ended.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: command.send_signal(number))
        return shell_status(command.wait())


sys.exit(main(sys.argv[1:]))
