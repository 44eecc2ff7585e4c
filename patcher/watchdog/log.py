"""The watchdog's log, which has one line for each event, as text or as JSON."""

import json
import sys
from datetime import datetime, timezone

from patcher.watchdog.output import write_line

FORMAT = 1


class Log:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._last_round: set[tuple[str, str]] = set()
        self._this_round: set[tuple[str, str]] = set()

    def event(self, event: str, message: str, **fields: object) -> None:
        """Log something that has just happened."""
        time = datetime.now(timezone.utc).isoformat(timespec="seconds")
        if self._as_json:
            record = {"format": FORMAT, "time": time, "event": event, "message": message, **fields}
            _write(json.dumps(record))
        else:
            # Model names and error texts come from the server, so they are kept to one plain line.
            _write(f"{time} {event:<9} {message.encode('unicode_escape').decode()}")

    def state(self, event: str, message: str, key: str = "", /, **fields: object) -> None:
        """Log a state when it begins. `key` tells the states of one event apart."""
        if (event, key) not in self._last_round | self._this_round:
            self.event(event, message, **fields)
        self._this_round.add((event, key))

    def warn(self, message: str) -> None:
        """Log a warning unless the last round had the same one."""
        self.state("warning", message, message)

    def end_round(self) -> None:
        self._last_round = self._this_round
        self._this_round = set()


def _write(line: str) -> None:
    # A program that was started with its output closed has none.
    if sys.stdout is not None:
        write_line(sys.stdout.fileno(), line)
