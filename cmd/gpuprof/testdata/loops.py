"""Loops as people write them."""

import os
import queue
import threading
import time

import torch
import torch._dynamo
import torch.distributed.checkpoint as dcp
from plant import SAVE, UPDATE, Model, SlowSGD, SlowToSave, batches, parts, run_each, take_step
from torch.profiler import record_function
from torch.utils.checkpoint import checkpoint

STEPS = 12


def plain(loader=None, after=lambda step: None):
    model, optimizer = parts()
    for step, batch in enumerate(loader or batches(STEPS)):
        take_step(model, optimizer, batch)
        after(step)


def accumulation():
    model, optimizer = parts()
    for i, batch in enumerate(batches(3 * STEPS)):
        model(batch).sum().backward()
        if i % 3 == 2:
            optimizer.step()
            optimizer.zero_grad()


def two_optimizers():
    model = Model()
    optimizers = SlowSGD([model.layer.weight]), SlowSGD([model.layer.bias])
    for batch in batches(STEPS):
        model(batch).sum().backward()
        for optimizer in optimizers:
            optimizer.step()


def gan():
    (maker, maker_optimizer), (critic, critic_optimizer) = parts(), parts()
    for batch in batches(STEPS):
        fake = maker(batch)
        take_step(critic, critic_optimizer, fake.detach())
        take_step(critic, maker_optimizer, fake)


def evaluate(model, count):
    with torch.no_grad():
        for batch in batches(count):
            model(batch)


def evaluation():
    model, optimizer = parts()
    for _ in range(2):
        for batch in batches(STEPS // 2):
            take_step(model, optimizer, batch)
        evaluate(model, 5)


def inference():
    evaluate(Model(), STEPS)


def saving(save):
    plain(after=lambda step: step % 2 or save(f"{os.getpid()}-{step}"))


def torch_save():
    def save(path):
        torch.save(SlowToSave(), path + ".model")
        torch.save(SlowToSave(), path + ".optimizer")

    saving(save)


def distributed_save():
    saving(
        lambda path: dcp.save({"a": SlowToSave(), "b": SlowToSave(), "w": torch.ones(2)}, checkpoint_id=path)
    )


class SlowToStage:
    def state_dict(self):
        time.sleep(SAVE)
        return {"w": torch.ones(2)}

    def load_state_dict(self, state):
        pass


def async_save():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    pending = []
    saving(lambda path: pending.append(dcp.async_save({"state": SlowToStage()}, checkpoint_id=path)))
    for future in pending:
        future.result()


def thread_save():
    saving(lambda path: threading.Thread(target=torch.save, args=(SlowToSave(), path)).start())


def chunked_loss():
    model, optimizer = parts()
    for batch in batches(STEPS):
        for chunk in model(batch).flatten().chunk(2):
            chunk.sum().backward(retain_graph=True)
        optimizer.step()


def pipeline():
    model, optimizer = parts()
    source = iter(batches(4 * STEPS))
    for _ in range(STEPS):
        losses = [model(next(source)).sum() for _ in range(2)]
        for i in range(4):
            losses[i].backward()
            if i < 2:
                losses.append(model(next(source)).sum())
        optimizer.step()


def no_loader():
    plain([torch.ones(4)] * STEPS)


def prefetch():
    ready = queue.Queue(2)
    threading.Thread(target=lambda: [ready.put(batch) for batch in batches(STEPS)]).start()
    plain(ready.get() for _ in range(STEPS))


def workers(persistent):
    loader = batches(STEPS // 3, num_workers=2, persistent_workers=persistent)
    plain(batch for _ in range(3) for batch in loader)


def persistent_workers():
    workers(True)


def respawned_workers():
    workers(False)


def reused_batches():
    plain(batch for batch in batches(4) for _ in range(5))


def resumed():
    data = iter(batches(30 + STEPS))
    for _ in range(30):
        next(data)
    plain(data)


def threads():
    trainers = [threading.Thread(target=plain, args=[batches(count)]) for count in (9, 11)]
    for thread in trainers:
        thread.start()
        time.sleep(0.017)
    for thread in trainers:
        thread.join()


def scaler():
    (model, optimizer), scaler = parts(), torch.amp.GradScaler("cpu")
    for i, batch in enumerate(batches(STEPS + 2)):
        optimizer.zero_grad()
        scaler.scale(model(batch).sum() * (float("inf") if i in (0, 5) else 1)).backward()
        scaler.step(optimizer)
        scaler.update()


def recompute(reentrant):
    model, optimizer = parts()
    for batch in batches(STEPS):
        take_step(
            lambda x: checkpoint(lambda y: model(y).square(), x, use_reentrant=reentrant),
            optimizer,
            batch.requires_grad_(),
        )


def recompute_reentrant():
    recompute(True)


def recompute_in_place():
    recompute(False)


def say_what_was_compiled():
    counters = torch._dynamo.utils.counters
    print(
        "compiled",
        counters["frames"]["total"],
        counters["stats"],
        counters["graph_break"].values(),
        flush=True,
    )


def compiled_model():
    model, optimizer = parts()

    def forward(x):
        with record_function("inside"):
            return model(x)

    compiled = torch.compile(forward, backend="aot_eager", fullgraph=True)
    for batch in batches(STEPS):
        take_step(compiled, optimizer, batch)
    say_what_was_compiled()


def compiled_optimizer():
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    update = torch.compile(lambda: optimizer.step(), backend="eager")
    for batch in batches(STEPS):
        optimizer.zero_grad()
        model(batch).sum().backward()
        update()
        time.sleep(UPDATE)
    say_what_was_compiled()


@record_function("decorated")
def decorated():
    time.sleep(0.005)


def scripted(x: torch.Tensor) -> torch.Tensor:
    with torch.autograd.profiler.record_function("scripted"):
        return x + 1


def ranges():
    model, optimizer = parts()
    assert torch.jit.script(scripted)(torch.ones(1)) == 2
    for batch in batches(STEPS):
        with record_function("whole step") as kept:
            with record_function("forward"):
                loss = model(batch).sum()
            loss.backward()
            decorated()
            optimizer.step()
    return kept


run_each(globals())
