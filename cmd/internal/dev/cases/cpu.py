"""cpu.py NAME runs one small job with planted delays, on the CPU. cpu.json has each one's right answer.

Unless a case says otherwise, a batch takes 2 ms to load, 10 ms forward and 20 ms backward.
With FIXED=N in its environment, a job is its own twin: the advice for its first N findings is applied.
"""

from __future__ import annotations

import ctypes
import gc
import json
import os
import queue
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

Case = Callable[[], None]
# A hook is called with the number of a step or of an item.
Hook = Callable[[int], object]

CASES: dict[str, Case] = {}
FIXED = int(os.environ.get("FIXED", "0"))


def case(function: Case) -> Case:
    CASES[function.__name__.replace("_", "-")] = function
    return function


def pause(ms: float) -> None:
    time.sleep(ms / 1e3)


def fault(ms: float) -> None:
    """A pause that the twin does not make."""
    if not FIXED:
        time.sleep(ms / 1e3)


def nothing(_: int) -> None:
    pass


class Delays(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, ms: float) -> Tensor:
        pause(ms)
        return x.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        pause(20)
        return gradients[0], None


class Model(nn.Linear):
    def __init__(self, forward_ms: float = 10):
        super().__init__(4, 1)
        self.forward_ms = forward_ms

    def forward(self, x: Tensor) -> Tensor:
        delayed: Tensor = Delays.apply(super().forward(x), self.forward_ms)
        return delayed.sum()


class Items(Dataset[Tensor]):
    def __init__(self, count: int, load: Hook):
        self.count, self.load = count, load

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Tensor:
        self.load(index)
        return torch.ones(4)


def loader(count: int, load: Hook = lambda _: pause(2), **options: Any) -> DataLoader[Tensor]:
    if options.get("num_workers"):
        options.setdefault("multiprocessing_context", "fork")
    return DataLoader(Items(count, load), **options)


def sgd(parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
    return torch.optim.SGD(parameters, lr=1e-3)


def train(
    batches: Iterable[Tensor], model: nn.Module | None = None, before: Hook = nothing, after: Hook = nothing
) -> None:
    model = model or Model()
    optimizer = sgd(model.parameters())
    for step, batch in enumerate(batches):
        before(step)
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()
        after(step)


def evaluate(model: nn.Module, count: int) -> None:
    with torch.no_grad():
        for batch in loader(count):
            model(batch)


def train_together(steps: int, before: Hook = nothing, after: Hook = nothing) -> None:
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    train(loader(steps), DistributedDataParallel(Model()), before, after)


def epochs(count: int, batches: Iterable[Tensor]) -> Iterator[Tensor]:
    for _ in range(count):
        yield from batches


def stack_of_layers(count: int, width: int) -> nn.Module:
    layers = nn.Sequential(*(nn.Linear(width, width) for _ in range(count)))
    layers.register_forward_hook(lambda module, inputs, output: output.sum())
    return layers


def burn_cpu(ms: float) -> None:
    until = time.process_time() + ms / 1e3
    while time.process_time() < until:
        pass


# Steps that are easy to miscount.


@case
def updates_per_batch() -> None:
    train(batch for batch in loader(15) for _ in range(4))


@case
def prefetch_then_validate() -> None:
    model = Model()
    ready: queue.Queue[Tensor] = queue.Queue(4)

    def prefetch() -> None:
        for batch in loader(15, lambda _: pause(2 if FIXED else 60)):
            ready.put(batch)

    def batches() -> Iterator[Tensor]:
        for _ in range(3):
            threading.Thread(target=prefetch).start()
            for _ in range(15):
                yield ready.get()
            evaluate(model, 5)

    train(batches(), model)


@case
def crash_before_first_update() -> None:
    model = Model()
    optimizer = sgd(model.parameters())
    for i, batch in enumerate(loader(99)):
        if i == 6:
            raise RuntimeError("out of memory")
        model(batch).backward()
        if i % 8 == 7:
            optimizer.step()


@case
def resume() -> None:
    train(batch for i, batch in enumerate(loader(240, lambda _: fault(10))) if i >= 200)


@case
def sweep_on_threads() -> None:
    for ms in (10, 17):
        threading.Thread(target=train, args=(loader(25), Model(ms))).start()


@case
def fork_and_train() -> None:
    model = nn.Linear(4, 1)
    optimizer = sgd(model.parameters())
    optimizer.zero_grad()
    for _ in range(48):
        if not os.fork():
            for _ in range(20):
                optimizer.zero_grad()
                model(torch.ones(4)).sum().backward()
                optimizer.step()
                fault(100)
            os._exit(0)
    for _ in range(48):
        os.wait()


@case
def calls_the_engine() -> None:
    """As Megatron does: backward goes straight to the engine, and two optimizers share a step."""
    model, batches = Model(), iter(loader(160))
    optimizers = [sgd([parameter]) for parameter in model.parameters()]
    engine = torch.autograd.Variable._execution_engine
    for _ in range(40):
        for _ in range(4):
            loss = model(next(batches))
            engine.run_backward(
                (loss,), (torch.ones(()),), False, False, (), allow_unreachable=True, accumulate_grad=True
            )
        for optimizer in optimizers:
            optimizer.step()


@case
def optimizer_in_backward() -> None:
    model = Model()
    optimizers: dict[Tensor, torch.optim.Optimizer] = {p: torch.optim.Adam([p]) for p in model.parameters()}

    def update(parameter: Tensor) -> None:
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(update)
    for batch in loader(40):
        model(batch).backward()


@case
def steps_each_group() -> None:
    """As DeepSpeed's ZeRO does: one update calls the same optimizer once for each group."""
    model = Model()
    optimizer = sgd(model.parameters())
    for batch in loader(20):
        model(batch).backward()
        for _ in range(25):
            optimizer.step()
        optimizer.zero_grad()


@case
def batch_inference() -> None:
    model = Model()
    with torch.inference_mode():
        for batch in loader(80, lambda _: pause(40)):
            model(batch)


@case
def generates_then_learns() -> None:
    import transformers  # type: ignore[import-not-found]

    config = transformers.GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=256)
    config.bos_token_id = config.eos_token_id = 0
    model = transformers.GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters())
    sampling = {"min_new_tokens": 48, "max_new_tokens": 48, "do_sample": True, "pad_token_id": 0}
    for batch in loader(30, nothing):
        answer = model.generate(batch.long(), **sampling)
        model(answer, labels=answer).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


# Waits for data.


def open_shards(_: int) -> None:
    pause(700)


@case
def workers_restart() -> None:
    train(epochs(4, loader(20, num_workers=2, worker_init_fn=open_shards, persistent_workers=FIXED)))


@case
def slow_iter() -> None:
    class Shuffled:
        def __iter__(self) -> Iterator[list[int]]:
            fault(500)
            return iter([i] for i in range(20))

    train(epochs(5, loader(20, batch_sampler=Shuffled())))


@case
def few_workers_and_a_leak() -> None:
    kept = []
    batches = loader(70, lambda _: pause(100), num_workers=4 if FIXED else 1)
    train(batches, after=lambda _: kept.append(torch.ones(3 << 19)))


@case
def workers_lack_cpu() -> None:
    cpus = len(os.sched_getaffinity(0))
    train(loader(40, lambda _: burn_cpu(2 if FIXED else 80 * cpus), num_workers=2 * cpus))


@case
def workers_on_one_cpu() -> None:
    def pin(_: int) -> None:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    train(loader(80, lambda _: burn_cpu(52), num_workers=2, worker_init_fn=None if FIXED else pin))


# Step time that changes.


@case
def one_stall() -> None:
    train(loader(60, lambda i: pause(3000 if i == 30 and not FIXED else 2)))


@case
def waits_for_a_lock() -> None:
    def wait_for_lock(step: int) -> None:
        time.sleep(2 * (step == 20 and not FIXED))

    train(loader(60), after=wait_for_lock)


@case
def sweep() -> None:
    for ms in (10, 15, 20, 25, 30):
        train(loader(20), Model(ms))


@case
def sawtooth() -> None:
    train(epochs(5, loader(24)), after=lambda step: fault(2.5 * (step % 24)))


@case
def jump() -> None:
    train(loader(120), after=lambda step: fault(32 * (step >= 24)))


class SlowToSave:
    def __init__(self, ms: float):
        self.ms = ms

    def __reduce__(self) -> tuple[type, tuple[()]]:
        pause(self.ms)
        return int, ()


@case
def drifts_saves_and_evaluates() -> None:
    model = Model()

    def decay(step: int) -> None:
        if FIXED < 2:
            pause(0.8 * step)
        if (step + 1) % (20 if FIXED < 3 else 80) == 0:
            torch.save(SlowToSave(480), "model.pt")
        if (step + 1) % (20 if FIXED < 1 else 80) == 0:
            evaluate(model, 80)

    train(loader(80), model, after=decay)


@case
def saves_safetensors() -> None:
    from safetensors.torch import save_file  # type: ignore[import-not-found]

    weights = {"weight": torch.zeros(100_000_000)}

    def save(step: int) -> None:
        if (step + 1) % (60 if FIXED else 10) == 0:
            save_file(weights, "model.safetensors")
            torch.save({"step": step}, "state.pt")

    train(loader(60), after=save)


# Code to blame, or none.


@case
def healthy() -> None:
    """A model with no module, a loss of its own, and light logging."""
    torch.set_num_threads(1)
    weights = [nn.Parameter(torch.randn(256, 256) / 16) for _ in range(8)]
    optimizer = sgd(weights)

    def network(x: Tensor) -> Tensor:
        for weight in weights:
            x = (x @ weight).tanh()
        return x

    for _ in loader(100, nothing):
        optimizer.zero_grad()
        loss = (network(torch.ones(512, 256)) - 1).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        json.dumps({"loss": loss.item()})


def blur(_: int) -> None:
    until = time.perf_counter() + 0.06
    while time.perf_counter() < until:
        pass


@case
def slow_transform() -> None:
    def crop_and_blur(index: int) -> None:
        pause(10)
        blur(index)

    train(loader(60, crop_and_blur, num_workers=3 if FIXED else 1))


@case
def slow_collate() -> None:
    def pad(items: list[Tensor]) -> Tensor:
        blur(0)
        return torch.stack(items)

    train(loader(40, collate_fn=pad, num_workers=3 * FIXED))


def download(_: int) -> None:
    began = time.monotonic()
    threading.Event().wait(0.07)
    print("downloaded", time.monotonic() - began, flush=True)


@case
def spawned_download() -> None:
    train(loader(50, download, num_workers=3 if FIXED else 1, multiprocessing_context="spawn"))


def send_metrics(_: int) -> None:
    pause(25)  # The model uses this helper too.


@case
def slow_logger() -> None:
    def send_in_background(step: int) -> None:
        threading.Thread(target=send_metrics, args=(step,)).start()

    train(loader(80), before=send_in_background if FIXED else send_metrics)


@case
def occasional_summary() -> None:
    def write_summary(step: int) -> None:
        until = time.monotonic() + 0.25 * ((step + 1) % (60 if FIXED else 10) == 0)
        while time.monotonic() < until:
            json.dumps([{"step": step}] * 100, indent=1)

    train(loader(60), after=write_summary)


@case
def garbage() -> None:
    def tidy(step: int) -> None:
        if FIXED and step == 0:  # By now the optimizer has made its imports.
            gc.freeze()
        if step % 10 == 9:
            gc.collect()

    heap = [[i] for i in range(2_000_000)]
    train(loader(80), after=tidy)
    del heap


@case
def recompiles() -> None:
    def normalise(x: Tensor) -> Tensor:
        for _ in range(30):
            x = x.sin() / x.norm()
        return x

    compiled = torch.compile(normalise, backend="aot_eager", dynamic=bool(FIXED))

    def prepare(step: int) -> None:
        compiled(torch.ones(4 + step // 10))

    train(loader(50), before=prepare)


@case
def compiles_then_gives_up() -> None:
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=torch.tensor(1e-3))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=1e-2, total_steps=61)
    update = torch.compile(lambda: optimizer.step(), backend="aot_eager")
    for batch in loader(60):
        optimizer.zero_grad()
        model(batch).backward()
        update()
        schedule.step()


@case
def too_many_threads() -> None:
    torch.set_num_threads((1 if FIXED else 8) * len(os.sched_getaffinity(0)))
    until = time.monotonic() + 4
    batches = (torch.ones(256, 256) for _ in iter(lambda: time.monotonic() < until, False))
    train(batches, stack_of_layers(4, 256))


@case
def anomaly_left_on() -> None:
    torch.autograd.set_detect_anomaly(not FIXED)
    train(loader(100, nothing), stack_of_layers(120, 4))


def plan_checkpoint() -> None:
    until = time.monotonic() + 2.5
    while time.monotonic() < until:
        sorted(map(str, range(2000)))


@case
def saver_holds_the_gil() -> None:
    def small_layers(*_: object) -> None:
        for _layer in range(10):
            pause(1)

    def save(step: int) -> None:
        if step % 70 == 40:
            threading.Thread(target=plan_checkpoint).start()

    model = Model()
    model.register_forward_pre_hook(small_layers)
    train(loader(220), model, after=save)


# A second limit, which takes over once the first is gone.


@case
def loader_and_host_slow() -> None:
    train(loader(50, lambda _: pause(110), num_workers=3 if FIXED else 1), after=send_metrics)


@case
def line_hides_loader() -> None:
    train(loader(50, lambda _: pause(60), num_workers=1), after=lambda _: fault(60))


@case
def loader_slow_every_tenth() -> None:
    train(loader(60, lambda i: fault(400 * (i % 10 == 5)), num_workers=1))


@case
def straggler_on_a_shared_loss() -> None:
    train_together(40, before=lambda _: fault(60 * dist.get_rank()), after=send_metrics)


# Several ranks. Those that cpu.json gives ranks run under torchrun.


def spawned_rank(rank: int) -> None:
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    train(loader(40), DistributedDataParallel(Model(70 if rank == 1 and not FIXED else 10)))
    dist.destroy_process_group()


@case
def spawn() -> None:
    torch.multiprocessing.start_processes(spawned_rank, nprocs=2)  # type: ignore[attr-defined]


@case
def ranks_even() -> None:
    train_together(30)


@case
def rank_logs() -> None:
    def upload(step: int) -> None:
        time.sleep(0.3 * (dist.get_rank() == 0 and step % 10 == 9 and not FIXED))

    train_together(60, after=upload)


@case
def rank_turns_slow() -> None:
    train_together(120, before=lambda step: fault(80 * (dist.get_rank() == 1 and step >= 80)))


@case
def ranks_take_turns() -> None:
    dice = random.Random(4)

    def take_turn(_: int) -> None:
        turns = dist.get_world_size() + 1
        pause(150 / turns if FIXED else 150 * (dice.randrange(turns) == dist.get_rank()))

    train_together(50, before=take_turn)


@case
def large_exchange() -> None:
    dist.init_process_group("gloo")
    gradients = torch.ones(24 << 20)
    train(loader(15), after=lambda step: (step == 14 or not FIXED) and dist.all_reduce(gradients))


@case
def reduces_after_backward() -> None:
    dist.init_process_group("gloo")
    model, late_ms = Model(), 100 * dist.get_rank()

    def reduce(_: int) -> None:
        assert model.weight.grad is not None
        dist.all_reduce(model.weight.grad)

    train(loader(40), model, before=lambda _: fault(late_ms), after=reduce)


# Deaths.


@case
def rank_crashes() -> None:
    train_together(30, after=lambda step: step == 19 and dist.get_rank() == 1 and ctypes.string_at(0))


@case
def worker_leaks_and_dies() -> None:
    kept = []

    def leak(index: int) -> None:
        kept.append(b"x" * (3 << 20))
        if index == 160:
            os.kill(os.getpid(), signal.SIGKILL)

    train(loader(300, leak, num_workers=1))


# Hangs, which last until a file named "released" appears.


def await_release() -> None:
    while not os.path.exists("released"):
        time.sleep(0.2)


def spin_until_release() -> None:
    while not os.path.exists("released"):
        pass


def stick_rank_1(how: Case, at_step: int) -> None:
    def stick(step: int) -> None:
        if step == at_step and dist.get_rank() == 1:
            how()

    train_together(12, before=stick)


@case
def rank_stuck() -> None:
    stick_rank_1(await_release, 6)


@case
def rank_spins() -> None:
    stick_rank_1(spin_until_release, 6)


@case
def rank_stuck_early() -> None:
    stick_rank_1(await_release, 1)


@case
def rank_stuck_in_start_up() -> None:
    dist.init_process_group("gloo")
    if dist.get_rank() == 1:
        await_release()
    train_together(12)


@case
def worker_stuck() -> None:
    def read_remote(index: int) -> None:
        if index == 8:
            await_release()

    train(loader(12, read_remote, num_workers=2))


@case
def stuck_alone() -> None:
    def stick(step: int) -> None:
        if step == 5:
            print("stuck", flush=True)
            await_release()

    train(loader(12), after=stick)


@case
def rank_runs_out() -> None:
    def give_up() -> None:
        await_release()
        os._exit(0)

    dist.init_process_group("gloo")
    model = DistributedDataParallel(Model())
    others: Any = dist.new_group()
    threading.Thread(target=give_up, daemon=True).start()
    train(loader(20 - dist.get_rank()), model)
    dist.all_reduce(torch.ones(1), group=others)


@case
def peer_never_starts() -> None:
    """This one cannot be released."""
    dist.init_process_group("gloo", "tcp://127.0.0.1:29661", rank=0, world_size=2)


def main() -> None:
    CASES[sys.argv[1]]()
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
