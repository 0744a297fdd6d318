"""card_frameworks.py FRAMEWORK trains for ten steps on the simulated card."""

import os
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader

STEPS = 10


def fsdp2():
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard

    rank = int(os.environ["RANK"])
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{os.getcwd()}/store", rank=rank, world_size=2, device_id=rank)
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)).cuda()
    for module in (*model, model):
        fully_shard(module)
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in DataLoader(torch.ones(STEPS, 8, 64)):
        model(batch.cuda()).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


def lightning():
    from lightning import LightningModule, Trainer

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(64, 64)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    trainer = Trainer(accelerator="gpu", max_epochs=1, logger=False, enable_checkpointing=False)
    trainer.fit(Model(), DataLoader(torch.ones(STEPS, 8, 64)))


def trainer():
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

    config = LlamaConfig(
        vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=1, num_attention_heads=1
    )
    tokens = torch.ones(16, dtype=torch.long)
    arguments = TrainingArguments("out", max_steps=STEPS, bf16=True, save_strategy="no", report_to=[])
    samples = [{"input_ids": tokens, "labels": tokens}] * 8 * STEPS
    Trainer(LlamaForCausalLM(config), arguments, train_dataset=samples).train()


globals()[sys.argv[1]]()
