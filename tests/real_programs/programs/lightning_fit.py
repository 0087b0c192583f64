"""Lightning on the last GPU alone, and then with DDP, for which it starts this script again as rank 1."""

import os
import sys
import time

import lightning
import torch
from training import new_loader, new_model
from truth import FIRST, LAST, report, run_side_by_side


class Model(lightning.LightningModule):
    def __init__(self, name):
        super().__init__()
        self.name, self.layers = name, new_model()

    def training_step(self, batch):
        return self.layers(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_train_end(self):
        report(f"{self.name} {self.global_rank}", uses=[self.device.index], notes=how_it_started)


def how_it_started():
    """Lightning starts rank 1 from what it sees of its own start. Each run has its own folder and ports."""
    return {"argv": list(map(os.path.basename, sys.argv)), "variables": sorted(os.environ)}


def fit(name, **options):
    trainer = lightning.Trainer(accelerator="cuda", barebones=True, max_steps=2, **options)
    trainer.fit(Model(name), new_loader())
    # By now Lightning has moved the model back to the CPU, and emptied torch's cache.
    report(f"{name} {trainer.global_rank}, after fit", uses=[trainer.strategy.root_device.index])


def alone():
    fit("alone", devices=[LAST])


if "LOCAL_RANK" not in os.environ:
    run_side_by_side(alone)
if LAST != FIRST:
    fit("ddp", devices=[LAST, FIRST], strategy=lightning.pytorch.strategies.DDPStrategy(process_group_backend="gloo"))

# Lightning's process group lives until the process ends. Its threads free a step's tensors after the step has returned,
# and abort the process if Python is shutting down by then, so we give those threads time.
time.sleep(1)
