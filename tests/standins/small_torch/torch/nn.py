from types import SimpleNamespace

from torch._C import Tensor

_hooks = {}
modules = SimpleNamespace(
    module=SimpleNamespace(
        _global_parameter_registration_hooks=_hooks,
        register_module_parameter_registration_hook=lambda hook: _hooks.setdefault(len(_hooks), hook),
    )
)


class Module:
    def __init__(self):
        self._parameters, self._modules = {"weight": Tensor()}, {}

    def to(self, gpu):
        self._parameters["weight"] = Tensor(gpu)
        return self

    cuda = to_empty = to


class DataParallel(Module):
    def __init__(self, device_ids):
        self.device_ids = device_ids
