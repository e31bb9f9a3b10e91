"""Progress in a Jupyter notebook. Rich's own display there needs the ipywidgets extension."""

import html
import time
from typing import Any

from IPython.display import DisplayHandle
from rich.progress import Progress, TaskID

REFRESH_INTERVAL_SECONDS = 0.2


class NotebookProgress(Progress):
    """Draws the last updated task as an HTML progress element, and removes it at the end."""

    def start(self) -> None:
        self._display = DisplayHandle()
        self._display.display({"text/plain": ""}, raw=True)
        self._next_refresh_time, self._description = 0.0, ""

    def stop(self) -> None:
        self._display.update({"text/plain": ""}, raw=True)

    def refresh(self) -> None:
        """`update` draws instead."""

    def update(self, task_id: TaskID, **changes: Any) -> None:
        super().update(task_id, **changes)
        task = next(task for task in self.tasks if task.id == task_id)
        if task.description == self._description and time.monotonic() < self._next_refresh_time:
            return
        self._next_refresh_time, self._description = (
            time.monotonic() + REFRESH_INTERVAL_SECONDS,
            task.description,
        )
        value = f' value="{task.percentage:.0f}" max="100"' if task.total else ""
        markup = f"<progress{value}></progress> {html.escape(task.description)}"
        self._display.update({"text/html": markup, "text/plain": task.description}, raw=True)
