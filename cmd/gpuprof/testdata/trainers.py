"""Lightning and the Transformers Trainer, each with accumulation, evaluation and checkpoints."""

import os

import lightning
import own_phases  # noqa: F401
import torch
from clock import pause
from plant import DATA, Batches, Model, SlowSGD, SlowToSave, batches, run_each
from transformers import Trainer, TrainingArguments


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()

    def training_step(self, batch):
        loss = self.model(batch).sum()
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch):
        self.model(batch)

    def configure_optimizers(self):
        return SlowSGD(self.parameters())

    def on_save_checkpoint(self, checkpoint):
        checkpoint["slow"] = SlowToSave()


class Silent(lightning.pytorch.loggers.logger.DummyLogger):
    save_dir = "."


def with_lightning():
    trainer = lightning.Trainer(
        max_epochs=2,
        accumulate_grad_batches=2,
        num_sanity_val_steps=0,
        enable_progress_bar=False,
        log_every_n_steps=4,
        logger=Silent(),
    )
    trainer.fit(Lit(), batches(12), batches(5))


class Examples(Batches):
    def __getitem__(self, index):
        return {"x": super().__getitem__(index), "labels": 0}


class WithLoss(Model):
    def forward(self, x, labels):
        # Accelerate's last batch is known by being about as long as the others, with the logging that follows it.
        if not self.training:
            pause(0.052)
        return {"loss": super().forward(x).sum()}


class SlowToSaveSGD(SlowSGD):
    def state_dict(self):
        return {**super().state_dict(), "slow": SlowToSave()}


class PlantedTrainer(Trainer):
    def save_model(self, output_dir, **_):
        """Writing the weights leaves no mark and takes an unplanted time, which would blur an evaluation's end."""
        os.makedirs(output_dir, exist_ok=True)


def with_transformers():
    model = WithLoss()
    arguments = TrainingArguments(
        output_dir="checkpoints",
        num_train_epochs=2,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        gradient_accumulation_steps=2,
        eval_strategy="epoch",
        save_strategy="epoch",
        logging_steps=4,
        disable_tqdm=True,
        use_cpu=True,
    )
    optimizer = SlowToSaveSGD(model.parameters())
    schedule = torch.optim.lr_scheduler.ConstantLR(optimizer)
    data = {"train_dataset": Examples(12, DATA), "eval_dataset": Examples(5, DATA)}
    PlantedTrainer(model, arguments, optimizers=(optimizer, schedule), **data).train()


run_each(globals())
