"""A graph capture under backend:cudaMallocAsync, while another thread names a GPU. It needs a real driver."""

import os
import threading
import time

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"

import torch
from training import new_model
from truth import LAST, report, say

torch.cuda.set_device(LAST)
model, values = new_model().cuda(), torch.zeros(8, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    thread = threading.Thread(target=model.to, args=[LAST])
    thread.start()
    thread.join()
    for _ in range(100):
        values += 1
        time.sleep(0.03)
graph.replay()
say("Replayed:", values[0].item())
report("graph_capture", uses=[LAST])
