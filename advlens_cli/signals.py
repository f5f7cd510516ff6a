"""Stopping a run on SIGTERM, and on SLURM's signal to requeue."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from lightning.pytorch import Callback

from advlens.distributed import get_stop_signal, set_stop_signal
from advlens_cli.checkpoints import checkpoint_lock
from advlens_cli.resuming import get_slurm_job_id
from advlens_cli.trainer import RunTrainer

STOP_TIMEOUT_SECONDS = 25.0  # SLURM and Kubernetes send SIGKILL 30 seconds after SIGTERM


class SignalHandler(Callback):
    """Turns a signal into a stop request, which the training loop and every job obey between two batches.

    Lightning's own handlers communicate with other ranks in the middle of any operation, and write checkpoints that
    other runs load. So this callback replaces them whenever a loop starts.

    Args:
        trainer: Supplies the requeue signal and the child processes.
        get_resume_command: Returns the shell command that resumes the run, or None before the run has a directory.
    """

    def __init__(self, trainer: RunTrainer, get_resume_command: Callable[[], str | None]) -> None:
        self._trainer = trainer
        self._get_resume_command = get_resume_command
        self._signals: list[int] = [signal.SIGTERM]
        self._requeue_signal = trainer.requeue_signal
        if trainer.requeue_signal is not None:
            self._signals.append(trainer.requeue_signal)
        self._is_active = False
        self._is_reported = False
        self._report_lock = threading.Lock()

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Handle the signals during the block. Outside the main thread, which alone can, this does nothing."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous_handlers = {number: signal.getsignal(number) for number in self._signals}
        finished = threading.Event()
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        previous_descriptor = signal.set_wakeup_fd(writer.fileno())
        watchdog = threading.Thread(target=self._enforce_timeout, args=(reader, finished), daemon=True)
        watchdog.start()
        self._is_active = True
        self._install_handlers()
        try:
            yield
        finally:
            self._is_active = False
            finished.set()
            signal.set_wakeup_fd(previous_descriptor)
            writer.shutdown(socket.SHUT_WR)
            watchdog.join()
            reader.close()
            writer.close()
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)
            set_stop_signal(None)

    def _install_handlers(self, *_: Any, **__: Any) -> None:
        if self._is_active:
            for number in self._signals:
                signal.signal(number, self._request_stop)

    on_sanity_check_start = on_train_start = _install_handlers
    on_validation_start = on_test_start = on_predict_start = _install_handlers

    def _request_stop(self, signal_number: int, _: FrameType | None = None) -> None:
        if get_stop_signal() is None:
            set_stop_signal(signal_number)

    def _enforce_timeout(self, reader: socket.socket, finished: threading.Event) -> None:
        """Exit if the main thread does not stop in time. It runs no handler while it is blocked in native code."""
        received = reader.recv(1)
        while received and received[0] not in self._signals:
            received = reader.recv(1)
        if not received:
            return
        self._request_stop(received[0])
        if self._trainer.strategy.launcher is not None:
            self._trainer.strategy.launcher.kill(received[0])
        if finished.wait(STOP_TIMEOUT_SECONDS):
            return
        with checkpoint_lock:
            os._exit(self.report_stop())

    def report_stop(self) -> int:
        """Say how the run resumes, and requeue the SLURM job if the signal asked for that. Return the exit status."""
        signal_number = get_stop_signal() or signal.SIGTERM
        if not self._trainer.is_global_zero:
            return 0  # Lightning's launcher kills the first rank when another exits with an error
        with self._report_lock:
            if self._is_reported:
                return 128 + signal_number
            self._is_reported = True
            print(f"\nStopped by {signal.Signals(signal_number).name}.", file=sys.stderr, flush=True)
            if command := self._get_resume_command():
                print(f"Resume with: {command}", file=sys.stderr, flush=True)
            if signal_number == self._requeue_signal:
                _requeue_job()
        return 128 + signal_number


def _requeue_job() -> None:
    command = ["scontrol", "requeue", str(get_slurm_job_id())]
    try:
        subprocess.run(command, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"error: `{' '.join(command)}` failed: {error}", file=sys.stderr, flush=True)
    else:
        print(f"Requeued SLURM job {command[-1]}.", file=sys.stderr, flush=True)
