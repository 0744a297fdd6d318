"""card_frameworks.py FRAMEWORK [STEPS] trains on a card, which takes 30 ms forward and 60 ms backward.

Those that are in bf16 plant no time: it is that of their own kernels.
"""

import os
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader

STEPS = int(sys.argv[2]) if sys.argv[2:] else 10
CYCLES_PER_MS = 1_980_000


class Spend(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        torch.cuda._sleep(30 * CYCLES_PER_MS)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        torch.cuda._sleep(60 * CYCLES_PER_MS)
        return gradient


def slowed(layer):
    layer.register_forward_hook(lambda layer, inputs, output: Spend.apply(output))
    return layer


def fsdp2():
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard

    rank = int(os.environ["RANK"])
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{os.getcwd()}/store", rank=rank, world_size=2, device_id=rank)
    model = nn.Sequential(slowed(nn.Linear(64, 64)), nn.Linear(64, 64)).cuda()
    for module in (*model, model):
        fully_shard(module)
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in DataLoader(torch.ones(STEPS, 8, 64)):
        model(batch.cuda()).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


def lightning_in_bf16():
    lightning(
        nn.Sequential(nn.Linear(64, 8192), nn.Linear(8192, 8192), nn.Linear(8192, 8192)), 32768, "bf16-mixed"
    )


def lightning(layer=None, rows=1, precision=None):
    from lightning import LightningModule, Trainer

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = layer or slowed(nn.Linear(64, 64))

        def training_step(self, batch):
            loss = self.layer(batch.repeat(max(rows // 8, 1), 1, 1)).sum()
            if precision:
                self.log("loss", loss, prog_bar=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    trainer = Trainer(
        accelerator="gpu", max_epochs=1, logger=False, enable_checkpointing=False, precision=precision
    )
    trainer.fit(Model(), DataLoader(torch.ones(STEPS, 8, 64)))


def trainer_in_bf16():
    trainer(width=2048, length=4096)


def trainer(width=64, length=16):
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

    config = LlamaConfig(
        vocab_size=64,
        hidden_size=width,
        intermediate_size=width if width == 64 else 4 * width,
        num_hidden_layers=1 if width == 64 else 4,
        num_attention_heads=width // 64,
    )
    tokens = torch.ones(length, dtype=torch.long)
    arguments = TrainingArguments("out", max_steps=STEPS, bf16=True, save_strategy="no", report_to=[])
    samples = [{"input_ids": tokens, "labels": tokens}] * 8 * STEPS
    model = LlamaForCausalLM(config)
    if width == 64:
        slowed(model.lm_head)
    Trainer(model, arguments, train_dataset=samples).train()


globals()[sys.argv[1]]()
