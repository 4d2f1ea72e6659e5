"""The few whole steps whose every event is kept, for the queue model."""

from dataclasses import dataclass, field

from syncbench._events import Event, StepEnd


@dataclass(slots=True)
class Window:
    """It starts at the edge of a step. Whoever feeds it asks `is_full`, at the times that suit it."""

    most_steps: int = 4
    most_events: int = 50_000
    steps: int = 0
    events: list[Event] = field(default_factory=list)
    _whole: int = 0

    @property
    def is_full(self) -> bool:
        return self.steps >= self.most_steps or len(self.events) >= self.most_events

    def add(self, event: Event) -> None:
        self.events.append(event)
        if isinstance(event, StepEnd):
            self.steps, self._whole = self.steps + 1, len(self.events)

    def whole_steps(self) -> list[Event]:
        return self.events[: self._whole]
