"""The guide's slow job: an image classifier whose loader does its arithmetic in Python."""

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


def brighten(image: torch.Tensor) -> torch.Tensor:
    return torch.tensor([min(1.2 * pixel, 1.0) for pixel in image.tolist()])


class Images(Dataset[tuple[torch.Tensor, int]]):
    def __len__(self) -> int:
        return 120 * 32

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return brighten(torch.rand(3 * 48 * 48)), index % 10


def main() -> None:
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(3 * 48 * 48, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for images, labels in DataLoader(Images(), batch_size=32):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()


if __name__ == "__main__":
    main()
