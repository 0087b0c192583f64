"""Lightning's DDP with its subprocess launcher, in a program that calls bind() first."""

import time

import nemo_numa

nemo_numa.bind()

import pytorch_lightning as lightning  # noqa: E402
import torch  # noqa: E402
from placed import say  # noqa: E402


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def training_step(self, batch):
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_train_end(self):
        say(self.trainer.local_rank)


strategy = lightning.strategies.DDPStrategy(process_group_backend="gloo")
trainer = lightning.Trainer(accelerator="cuda", devices=2, strategy=strategy, barebones=True, max_steps=1)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(2, 4)))

# Lightning's process group lives until the process ends. Its threads free a step's tensors after the step has returned,
# and abort the process if Python is shutting down by then, so we give those threads time.
time.sleep(1)
