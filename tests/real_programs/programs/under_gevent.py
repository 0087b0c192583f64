"""A server's worker under gevent, which uses a GPU and does not yield afterwards."""

from truth import LAST, report, say  # isort: skip
from gevent import monkey

monkey.patch_all()

import gevent  # noqa: E402
import torch  # noqa: E402


def serve():
    _weights = torch.nn.Linear(64, 64).to(LAST)
    report("worker", uses=[LAST])
    return "served"


say(gevent.spawn(serve).get())
