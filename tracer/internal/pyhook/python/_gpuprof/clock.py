"""The GPU's clock: chooses the marks that get a CUDA event, within --budget. docs/steps.md has the rules.

Every mark that may end a step gets one. The others do in sampled steps, which come a few in a row.
"""

from __future__ import annotations

import sys
from _thread import _local
from time import monotonic_ns
from typing import TYPE_CHECKING, Any

from . import attempt, ring
from .cards import Cards
from .guard import after_fork, at_exit, stored
from .ring import Mark

if TYPE_CHECKING:
    from .guard import After, Before

torch: Any = sys.modules["torch"]

_LAG, _SHIFT, _REDUCING = Mark("reading gpu_lag_ns"), Mark("reading clock_shift_ns"), Mark("reducing")
# A smaller correction of the clocks' offset is left in the phase that finds it.
_LEAST_SHIFT_NS = 50_000
_READ_EVERY_NS = 50_000_000
# Time for events builds up to _MOST_CREDIT_NS. Sampling starts at _ENOUGH_CREDIT_NS, and stops at none.
_MOST_CREDIT_NS, _ENOUGH_CREDIT_NS, _MOST_DEBT_NS = 10_000_000, 2_000_000, 10_000_000
# Until the recorder has said, this is what the default budget allows.
_USUAL_NS_PER_SECOND = 3_000_000
# A step may have several marks that could end it, so sampling lasts for a few. It comes however short steps are.
_FEWEST_SAMPLED_ENDS, _SAMPLE_AT_LEAST_EVERY_NS = 4, 2_000_000_000
# Fetches that come closer than this are one batch.
_BATCH_GAP_NS = 1_000_000
# A call that takes longer lost its CPU. With more lag than the other, the launch queue may be full.
_LONGEST_CALL_NS, _BACKLOG_NS = 100_000, 2_000_000
_MOST_UNREAD_TO_SAMPLE = 512
# Root has its checkpoints from the probes, with no events, and must get the same times.
_UNTIMED = ("checkpoint", "ddp_forward", "zero_grad")


class _Thread:
    """What one of the job's threads has been seen to do."""

    def __init__(self) -> None:
        self.id = ring.thread_id()
        self.is_autograds = torch._C._current_graph_task_id() != -1
        self.trains = self.uses_ddp = False
        # The cards that it trains on, or None until that is known.
        self.cards: tuple[int, ...] | None = None
        self.is_sampled, self.sampled_ends, self.sampled_at = True, 0, 0
        # These say that a backward pass or a batch has come, and no update after it.
        self.awaits_update, self.has_batch = True, False
        self.last_mark_at = 0

    def may_end_step(self, mark: Mark, now: int) -> bool:
        """An update ends a step. So does whatever follows a backward pass or a batch that had none."""
        phase, awaited = mark.phase, self.awaits_update
        if phase == "data" and mark.begins:
            is_next_batch = self.has_batch and now - self.last_mark_at > _BATCH_GAP_NS
            self.awaits_update, self.has_batch = False, True
            return awaited or is_next_batch
        if phase == "zero_grad":
            self.awaits_update = False
            return awaited
        if mark.begins:
            return phase == "eval"
        if phase == "backward":
            self.awaits_update = True
            return awaited
        if phase in ("optimizer", "step", "eval", "graphed_step"):
            self.awaits_update = self.has_batch = False
            return True
        return False


class _Threads(_local):
    own: _Thread | None = None


class Clock:
    def __init__(self) -> None:
        # This comes in a forked child too, which must leave its parent's events alone.
        self._cards: Cards | None = None
        self._threads = _Threads()
        # The last thread to begin a backward pass, for which autograd's threads work.
        self._trainer: _Thread | None = None
        # The graphs that are being captured, on any thread.
        self.captures: set[int] = set()
        self._credit: float = _MOST_CREDIT_NS
        self._refilled = self._read_at = monotonic_ns()
        self._record_ns, self._lag = _LONGEST_CALL_NS, 0
        self._has_tried = False

    def observe(self, mark: Mark, now: int) -> int:
        """Sees each mark before it is stored. It gives ring.TIMED if that has an event, or else 0."""
        if self.captures or (self._cards is None and not self._start()):
            return 0
        thread = self._threads.own or self._own_thread()
        if thread.is_autograds:
            is_wanted = not mark.phase or mark.phase == "graph"
            return self._record(self._trainer, now) if is_wanted and self._samples(self._trainer) else 0
        if not thread.trains and self._trainer is not None and mark.phase not in ("optimizer", "graph"):
            return 0  # It may only be prefetching.
        if now - self._read_at > _READ_EVERY_NS:
            self.read(now)
        thread.uses_ddp = thread.uses_ddp or mark.phase == "ddp_forward"
        may_end, thread.last_mark_at = thread.may_end_step(mark, now), now
        if may_end:
            self._plan(thread, now)
        return (
            self._record(thread, now)
            if may_end or (mark.phase not in _UNTIMED and self._samples(thread))
            else 0
        )

    def _start(self) -> bool:
        if self._has_tried or not torch.cuda.is_initialized():
            return False
        self._has_tried = True
        self._cards = Cards()
        return True

    def _own_thread(self) -> _Thread:
        self._threads.own = self._threads.own or _Thread()
        return self._threads.own

    def _samples(self, thread: _Thread | None) -> bool:
        if thread is not None and self._credit <= -_MOST_DEBT_NS and thread.sampled_ends:
            thread.is_sampled = False
        return thread is not None and thread.is_sampled

    def _plan(self, thread: _Thread, now: int) -> None:
        """Decides whether the next step is sampled."""
        per_second = ring.header[ring.CLOCK_NS_PER_SECOND] or _USUAL_NS_PER_SECOND
        earned, self._refilled = (now - self._refilled) * per_second / 1e9, now
        self._credit = min(max(self._credit + earned, -_MOST_DEBT_NS / 2), _MOST_CREDIT_NS)
        if self._cards is None or len(self._cards.unread) > _MOST_UNREAD_TO_SAMPLE:
            thread.is_sampled = False
        elif thread.is_sampled:
            thread.sampled_ends, thread.sampled_at = thread.sampled_ends + 1, now
            thread.is_sampled = self._credit > 0 or thread.sampled_ends < _FEWEST_SAMPLED_ENDS
        elif self._credit > _ENOUGH_CREDIT_NS or now - thread.sampled_at > _SAMPLE_AT_LEAST_EVERY_NS:
            thread.is_sampled, thread.sampled_ends = True, 0

    def _record(self, thread: _Thread | None, now: int) -> int:
        if thread is None or self._cards is None:
            return 0
        indices = self._likely_cards(self._cards) if thread.cards is None else thread.cards
        if not indices:
            return 0
        began = monotonic_ns()
        is_timed = self._cards.record(indices, now)
        # A wait for room in the queue is no cost, since the job's next launch would have had it.
        longest = self._record_ns if self._lag > _BACKLOG_NS else _LONGEST_CALL_NS
        if (took := monotonic_ns() - began) < longest:
            self._record_ns = took
        self._charge(self._record_ns)
        return ring.TIMED if is_timed else 0

    def read(self, now: int) -> None:
        self._read_at = now
        if self._cards is not None and self._cards.unread and not self.captures:
            unread = len(self._cards.unread)
            self._cards.read(now, self._tell)
            self._charge(min(monotonic_ns() - now, (unread + 1) * _LONGEST_CALL_NS))

    def _tell(self, marked_at: int, lag: int, shift: int) -> None:
        if shift > _LEAST_SHIFT_NS:
            ring.put_reading(_SHIFT, marked_at, shift)
        self._lag = lag
        ring.put_reading(_LAG, marked_at, lag)

    def _charge(self, ns: int) -> None:
        self._credit -= ns
        ring.header[ring.CLOCK_COST_NS] += ns

    def _likely_cards(self, cards: Cards) -> tuple[int, ...]:
        """This stands until a backward pass or an optimizer shows which it is."""
        if cards.has_context(current := torch._C._cuda_getDevice()):
            return (current,)
        return tuple(filter(cards.has_context, range(torch._C._cuda_getDeviceCount())))[:1]

    def _train_on(self, indices: set[int], is_added: bool = False) -> _Thread:
        """Any other card may be another rank's, which even an event would take from it for a moment."""
        thread = self._own_thread()
        thread.trains, known = True, set(thread.cards or ())
        if not indices <= known or thread.cards is None:
            used = indices | known if is_added else indices
            thread.cards = tuple(filter(self._cards.has_context, sorted(used))) if self._cards else None
        return thread

    def note_optimizer(self, optimizer: Any) -> None:
        if self._cards is not None and not self._own_thread().is_autograds:
            groups = stored(optimizer, "param_groups") or ()
            self._train_on(_cards_of(each for group in groups for each in group["params"]), is_added=True)

    def before_replay(self) -> int:
        """Gives the thread whose step a graph's replay is part of, for ring.put_at."""
        thread = self._own_thread()
        if thread.is_autograds:
            return (self._trainer or thread).id
        if not thread.cards and ring.observe and (self._cards is not None or self._start()):
            self._train_on({torch._C._cuda_getDevice()})
        return thread.id

    def around_backward(self, begin: Before, end: After) -> tuple[Before, After]:
        def before(args: Any, kwargs: Any) -> tuple[Any, Any]:
            is_on = not self.captures and (self._cards is not None or self._start())
            handle = self._before_backward(args, kwargs) if is_on else None
            return begin(args, kwargs), handle

        def after(token: tuple[Any, Any], result: Any) -> None:
            end(token[0], result)
            if token[1] is not None:
                token[1].remove()

        return before, after

    def _before_backward(self, args: Any, kwargs: Any) -> Any:
        thread = self._own_thread()
        if thread.is_autograds:
            return None
        thread.trains, self._trainer = True, thread
        # The compiler takes gradients too, of tensors that are on no card.
        if not thread.is_sampled or not args or not kwargs.get("accumulate_grad", True):
            return None
        roots = args[0] if type(args[0]) in (tuple, list) else (args[0],)
        self._train_on(_cards_of(roots))
        return self._watch_reducer(thread, roots[0]) if thread.uses_ddp and thread.cards and roots else None

    def _watch_reducer(self, thread: _Thread, root: Any) -> Any:
        """DDP waits for its gradients in a callback at the end of backward. One queued earlier runs just before."""
        compiled = sys.modules.get("torch._dynamo.compiled_autograd")
        if getattr(compiled, "compiled_autograd_enabled", False) or not isinstance(root, torch.Tensor):
            return None  # Compiled autograd would put the hook in its graph.
        with torch._C.DisableTorchFunction():
            node = root.grad_fn
        if node is None:
            return None
        engine = torch.autograd.Variable._execution_engine

        def mark() -> None:
            now = monotonic_ns()
            if not self.captures and self._samples(thread):
                ring.put_at(_REDUCING, now, thread.id, self._record(thread, now))

        return node.register_prehook(lambda gradients: attempt(engine.queue_callback, lambda: attempt(mark)))


def _cards_of(tensors: Any) -> set[int]:
    with torch._C.DisableTorchFunction():
        return {each.get_device() for each in tensors if isinstance(each, torch.Tensor) and each.is_cuda}


clock = Clock()


def start() -> None:
    ring.observe = clock.observe
    after_fork(clock.__init__)  # type: ignore[misc]
    at_exit(lambda: clock.read(monotonic_ns()))
