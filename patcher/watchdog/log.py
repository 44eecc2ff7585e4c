"""The watchdog's log: one line an event, as text or as JSON."""

import json
from datetime import datetime, timezone

FORMAT = 1


class Log:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._standing: set[tuple[str, str]] = set()
        self._seen: set[tuple[str, str]] = set()

    def event(self, event: str, message: str, **fields: object) -> None:
        time = datetime.now(timezone.utc).isoformat(timespec="seconds")
        if self._as_json:
            record = {"format": FORMAT, "time": time, "event": event, "message": message, **fields}
            print(json.dumps(record), flush=True)
        else:
            # Model names and error texts come from the server: keep them to one plain line.
            print(f"{time} {event:<9} {message.encode('unicode_escape').decode()}", flush=True)

    def condition(self, event: str, message: str, about: str = "", /, **fields: object) -> None:
        """An event that is logged when it begins, and not again in the rounds that it lasts."""
        if (event, about) not in self._standing:
            self.event(event, message, **fields)
        self._seen.add((event, about))

    def end_round(self) -> None:
        self._standing, self._seen = self._seen, set()
