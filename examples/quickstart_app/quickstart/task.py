"""The model, the data and the loops. Ten patterns in noise stand in for a download."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

PATTERNS = torch.randn(10, 1, 4, 4, generator=torch.Generator().manual_seed(0))


def network():
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.ReLU(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(8 * 8 * 8, 32),
        nn.ReLU(),
        nn.Linear(32, 10),
    )


def load_data(partition, images=400):
    rng = torch.Generator().manual_seed(1000 + partition)
    labels = torch.randint(10, (images,), generator=rng)
    clean = nn.functional.interpolate(PATTERNS[labels], 16)
    noisy = clean / 3 + torch.randn(clean.shape, generator=rng)
    return DataLoader(TensorDataset(noisy, labels), batch_size=20, shuffle=True)


def train(model, loader, lr):
    optimizer, total = torch.optim.SGD(model.parameters(), lr, momentum=0.9), 0.0
    for images, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / len(loader)


@torch.no_grad()
def test(model, loader):
    right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in loader)
    return 100 * right / len(loader.dataset)
