"""Trains a small language model on a GPU."""

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

WORDS, WIDTH, INNER, LENGTH, BATCH = 8192, 2048, 8192, 1024, 16


def tokenize(texts: list[str]) -> torch.Tensor:
    return torch.tensor([[sum(map(ord, word)) % WORDS for word in text.split()] for text in texts])


class Corpus(Dataset[str]):
    def __len__(self) -> int:
        return 120 * BATCH

    def __getitem__(self, index: int) -> str:
        return ("long" * 22 + " ") * (LENGTH + 1)


blocks = [nn.Sequential(nn.Linear(WIDTH, INNER), nn.GELU(), nn.Linear(INNER, WIDTH)) for _ in range(8)]
model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS)).cuda().bfloat16()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)

losses = []
for batch in DataLoader(Corpus(), BATCH, collate_fn=tokenize):
    tokens = batch.cuda()
    loss = nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
