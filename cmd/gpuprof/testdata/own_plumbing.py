"""Marked functions of every shape, with no PyTorch. It checks that each still behaves as written."""

import inspect
import multiprocessing
import pickle
import time


class Base:
    @classmethod
    def save(cls, name="kept"):
        time.sleep(0.02)
        return cls, name


class Trainer(Base):
    def batches(self):
        try:
            while True:
                time.sleep(0.012)
                assert (yield "batch") is None
        except KeyError:
            yield "caught"

    def step(self, source, fail=False):
        """Takes a step."""
        assert next(source) == "batch"
        if fail:
            raise ValueError


def eval():
    time.sleep(0.008)


def train():
    trainer = Trainer()
    source = trainer.batches()
    for number in range(12):
        try:
            trainer.step(source, fail=number == 3)
        except ValueError:
            assert trainer.save() == (Trainer, "kept")
            eval()
    assert source.throw(KeyError()) == "caught"
    assert inspect.isgeneratorfunction(Trainer.batches) and Trainer.step.__doc__ == "Takes a step."
    assert pickle.loads(pickle.dumps(eval)) is eval


if __name__ == "__main__":
    train()
    for method in ("fork", "spawn"):
        child = multiprocessing.get_context(method).Process(target=train)
        child.start()
        child.join()
        assert child.exitcode == 0
