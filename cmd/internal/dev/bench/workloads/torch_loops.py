"""Training loops on the CPU, or on a card if their name says so. Each builder returns a function that takes one step."""

import ctypes
import os
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

Step = Callable[[], None]
CLASSES = 10
CYCLES_PER_MS = 1.98e6


class Device:
    """The stand-in libcuda, on which a kernel's handle is its run time in nanoseconds."""

    def __init__(self) -> None:
        self.cuda = ctypes.CDLL("libcuda.so.1")

    def launch(self, count: int) -> None:
        for _ in range(count):
            self.cuda.cuLaunchKernel(1000)

    def synchronize(self) -> None:
        self.cuda.cuStreamSynchronize()

    def copy_launch_and_wait(self) -> None:
        self.cuda.cuMemcpyHtoDAsync_v2(None, None, ctypes.c_size_t(4096))
        self.launch(200)
        self.cuda.cuMemcpyDtoHAsync_v2(None, None, ctypes.c_size_t(4))
        self.synchronize()


def batches(size: int, *shape: int, workers: int = 0) -> Iterator[list[Tensor]]:
    data = TensorDataset(torch.randn(64 * size, *shape), torch.randint(CLASSES, (64 * size,)))
    loader = DataLoader(
        data,
        batch_size=size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,
    )
    while True:
        yield from loader


def adam(model: nn.Module) -> torch.optim.Optimizer:
    # So slow that the loss never reaches denormal numbers, which would change the step's time.
    return torch.optim.AdamW(model.parameters(), lr=1e-6)


def training(model: nn.Module, optimizer: torch.optim.Optimizer, data: Iterator[list[Tensor]]) -> Step:
    def step() -> None:
        inputs, labels = next(data)
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(inputs), labels))
        optimizer.step()

    return step


def perceptron(width: int, depth: int) -> nn.Sequential:
    layers = (nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU()) for _ in range(depth))
    return nn.Sequential(*layers, nn.Linear(width, CLASSES))


def join_group() -> None:
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    dist.init_process_group("gloo", f"file://{os.path.abspath('group')}", rank=rank, world_size=ranks)


def tiny_steps() -> Step:
    model = nn.Linear(4, CLASSES)
    return training(model, torch.optim.SGD(model.parameters(), lr=1e-6), batches(1, 4))


def short_steps() -> Step:
    model = perceptron(128, 9)
    return training(model, adam(model), batches(32, 128))


def long_steps() -> Step:
    layers = (nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True) for _ in range(3))
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(48 * 256, CLASSES))
    return training(model, adam(model), batches(8, 48, 256))


def on_card(depth: int, planted_ms: float = 0) -> Step:
    model = perceptron(128, depth).cuda()
    optimizer, data = adam(model), batches(32, 128)

    def step() -> None:
        inputs, labels = (each.cuda() for each in next(data))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        torch.cuda._sleep(int(planted_ms * CYCLES_PER_MS))
        torch.autograd.backward(loss)
        optimizer.step()
        loss.item()

    return step


def card_short() -> Step:
    return on_card(9)


def card_deep() -> Step:
    return on_card(90)


def card_bound() -> Step:
    return on_card(9, planted_ms=90)


def sharded(batch_size: int) -> Step:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    join_group()
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = perceptron(256, 32)
    for layer in list(model)[:-1]:
        fully_shard(layer, mesh=mesh)
    fully_shard(model, mesh=mesh)
    return training(model, adam(model), batches(batch_size, 256))


def fsdp() -> Step:
    return sharded(32)


def fsdp_long() -> Step:
    return sharded(1536)


def ranks(workers: int = 0) -> Step:
    join_group()
    device = Device()
    model = nn.parallel.DistributedDataParallel(perceptron(64, 2))
    model.register_forward_hook(lambda *_: device.launch(1000))
    optimizer = adam(model)
    optimizer.register_step_post_hook(lambda *_: device.synchronize())
    return training(model, optimizer, batches(32, 64, workers=workers))


def loaders() -> Step:
    return ranks(workers=8)


def calls_in_each_phase() -> Step:
    device = Device()
    model = perceptron(64, 2)
    optimizer = adam(model)

    def call(*_: object) -> None:
        device.copy_launch_and_wait()

    model.register_forward_hook(call)
    model[-1].register_full_backward_hook(call)
    optimizer.register_step_pre_hook(call)
    train = training(model, optimizer, batches(32, 64))

    def step() -> None:
        call()
        train()

    return step


def trivial() -> Step:
    weight, gradient = nn.Parameter(torch.zeros(())), torch.ones(())
    optimizer = torch.optim.SGD([weight], foreach=False)

    def step() -> None:
        torch.autograd.backward(weight, gradient)
        optimizer.step()

    return step
