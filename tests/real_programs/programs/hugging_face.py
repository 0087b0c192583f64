"""Transformers and accelerate with no launcher."""

import threading

import accelerate
import torch
from training import new_loader, new_model
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from truth import EVERY_GPU, FIRST, LAST, report, run_side_by_side

# For other activations Transformers would fetch a kernel from the network.
CONFIG = GPT2Config(
    vocab_size=64, n_embd=64, n_layer=4, n_head=2, bos_token_id=0, eos_token_id=0, activation_function="relu"
)


def load(name, **options):
    GPT2LMHeadModel(CONFIG).save_pretrained(name)
    model = GPT2LMHeadModel.from_pretrained(name, **options)
    for thread in threading.enumerate():  # Transformers doesn't wait for its loaders, and a report counts threads.
        if thread.name.startswith("ThreadPoolExecutor"):
            thread.join()
    return model


def spreads_a_model():
    """device_map="auto" asks every GPU for its free memory, so it leaves a context on each."""
    model = load("spread", device_map="auto", max_memory={FIRST: "900KB", LAST: "1GB"})
    report("spreads_a_model", uses=[parameter.device.index for parameter in model.parameters()], beside=[FIRST, LAST])


def puts_a_model_on_the_last_gpu():
    _model = load("whole", device_map="auto", max_memory={LAST: "1GB"})
    report("puts_a_model_on_the_last_gpu", uses=[LAST])


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = new_model()

    def forward(self, inputs):
        return {"loss": self.layers(inputs).sum()}


def trainer():
    """With no launcher, Trainer selects GPU 0 and then runs DataParallel on every GPU."""
    arguments = TrainingArguments("trainer", max_steps=2, save_strategy="no", report_to=[], disable_tqdm=True)
    trainer = Trainer(Regression(), arguments, train_dataset=[{"inputs": torch.ones(64)}] * 8 * len(EVERY_GPU))
    trainer.callback_handler.callbacks = trainer.callback_handler.callbacks[:1]  # The others print timings.
    trainer.train()
    report("trainer", uses=EVERY_GPU)


def accelerator():
    accelerator = accelerate.Accelerator()
    model, loader = accelerator.prepare(new_model(), new_loader())
    for batch in loader:
        accelerator.backward(model(batch).sum())
    report("accelerator", uses=[FIRST], beside=[])  # GPU 0 alone binds no lone process.


run_side_by_side(spreads_a_model, puts_a_model_on_the_last_gpu, trainer, accelerator)
