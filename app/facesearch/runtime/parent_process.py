"""Ends a child process when its parent dies, so that a killed server leaves no orphans."""

import multiprocessing
import os
import threading


def exit_with_parent() -> None:
    """Start a thread that exits at once, without cleanup, when the parent process has exited."""

    def wait_and_exit() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait_and_exit, name="parent-watchdog", daemon=True).start()
