"""The watchdog's log, which has one line for each event, as text or as JSON."""

import json
from datetime import datetime, timezone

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
            print(json.dumps(record), flush=True)
        else:
            # Model names and error texts come from the server, so they are kept to one plain line.
            print(f"{time} {event:<9} {message.encode('unicode_escape').decode()}", flush=True)

    def state(self, event: str, message: str, key: str = "", /, **fields: object) -> None:
        """Log a state unless it held in the last round. `key` tells states of one event apart."""
        if (event, key) not in self._last_round:
            self.event(event, message, **fields)
        self._this_round.add((event, key))

    def warn(self, message: str) -> None:
        """Log a warning unless the last round had the same one."""
        self.state("warning", message, message)

    def end_round(self) -> None:
        self._last_round = self._this_round
        self._this_round = set()
