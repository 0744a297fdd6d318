"""A small, ordinary PyTorch training loop. It knows nothing of gpuprof."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS = 4
CLASSES = 4


def stripes(count: int) -> TensorDataset:
    """Noisy images, each with one bright band whose position is its label."""
    labels = torch.randint(CLASSES, (count,))
    images = torch.randn(count, 1, 16, 16)
    for label in range(CLASSES):
        images[labels == label, :, 4 * label : 4 * label + 4] += 0.3
    return TensorDataset(images, labels)


def main() -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    train = DataLoader(stripes(4096), batch_size=64, shuffle=True)
    validation = DataLoader(stripes(4096), batch_size=1024)
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 8 * 8, CLASSES),
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters())

    for epoch in range(EPOCHS):
        for images, labels in train:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()

        correct = seen = 0
        with torch.no_grad():
            for images, labels in validation:
                guesses = model(images.to(device)).argmax(1).cpu()
                correct += int((guesses == labels).sum())
                seen += len(labels)
        print(f"epoch {epoch}: accuracy {correct / seen:.1%}")


if __name__ == "__main__":
    main()
