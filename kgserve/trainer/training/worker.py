"""The child process of a `ProcessRunner`. It loads torch and must not import FAISS.

It sends its device type, and then for each job the numbers of the completed epochs and the result. An
exception can replace any of these messages.
"""

import os
import pickle
import signal
import socket
import sys
import traceback
from threading import Thread
from typing import Any

from kgserve.store.errors import UserError
from kgserve.trainer.process_tuning import tune_process


def serve_jobs(device_name: str, stream: Any) -> None:
    # These load torch and NumPy, which read the environment variables that `tune_process` sets.
    from kgserve.trainer.training.distributed import join_process_group
    from kgserve.trainer.training.local_runner import LocalRunner
    from kgserve.trainer.training.runner import send_message

    try:
        with join_process_group(device_name) as context:
            runner = LocalRunner(context)
            send_message(stream, runner.get_device())
            while request := pickle.load(stream):
                try:
                    job, validation, checkpoint_path = request
                    send_message(
                        stream,
                        runner.run_job(
                            job, validation, checkpoint_path, lambda epoch: send_message(stream, epoch)
                        ),
                    )
                except (UserError, OSError) as error:
                    send_message(stream, error)
    except UserError as error:
        send_message(stream, error)
    except Exception:
        # Unpickling an exception of a torch class would import torch in the parent.
        send_message(stream, RuntimeError(f"The training process failed.\n{traceback.format_exc()}"))


def exit_with_parent() -> None:
    """Exit when stdin closes, so that a killed trainer leaves no child to write checkpoints."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def run_secondary_rank(device_name: str) -> None:
    """Run a torchrun rank other than 0, which receives its jobs from rank 0."""
    from kgserve.trainer.training.loop import run_worker

    try:
        run_worker(device_name)
    except UserError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    tune_process()
    if len(sys.argv) == 2:  # from `exec_worker`, without a socket
        run_secondary_rank(sys.argv[1])
    else:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and kills this process
        Thread(target=exit_with_parent, daemon=True).start()
        serve_jobs(sys.argv[1], socket.socket(fileno=int(sys.argv[2])).makefile("rwb"))
