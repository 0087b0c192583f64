"""The calls by which a torch program names a GPU. We read only plain attributes there, and never ask the allocator.

`set_device` ends in one of two functions of `torch._C`, which torch looks up at each call. A program that selects
nothing shows its GPUs by the parameters of its models.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from ..bind import pools
from ..bind.decision import Kind
from . import wrapping
from .wrapping import after_each_call, guarded, report


def is_gpu_build(torch: Any) -> bool:
    version = getattr(torch, "version", None)
    return bool(getattr(version, "cuda", None) or getattr(version, "hip", None))


def hook_torch(torch: Any) -> list[str]:
    """Returns the names of the functions that we need and this torch lacks."""
    wrapping.is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", wrapping.is_compiling)
    hooks = (
        (torch._C, "_cuda_init", _cuda_started),
        (torch._C, "_cuda_setDevice", _gpu_selected),
        (torch.nn.Module, "to", _module_moved),
        (torch.nn.Module, "cuda", _module_moved),
        (torch.nn.Module, "to_empty", _module_moved),
        (torch.nn.DataParallel, "__init__", _data_parallel_made),
        (torch.optim.Optimizer, "add_param_group", _parameters_added),
        (torch, "set_num_threads", _pool_sized),
    )
    missing = [name for owner, name, notify in hooks if not after_each_call(owner, name, notify)]
    after_each_call(torch._C, "_accelerator_setDeviceIndex", _gpu_selected)  # Since torch 2.6.
    after_each_call(torch.nn.Module, "__setstate__", _module_unpickled)
    after_each_call(getattr(torch, "jit", None), "load", _module_loaded)
    modules = torch.nn.modules.module
    if _on_registration not in modules._global_parameter_registration_hooks.values():
        modules.register_module_parameter_registration_hook(_on_registration)
    our_finders = [finder.find_spec for finder in sys.meta_path if hasattr(finder, "watches_for_nemo_numa")]
    _hide_from_dynamo(torch, torch.set_num_threads, _on_registration, *our_finders)  # Our wrappers share their code.
    return missing


def _cuda_started(_result: None) -> None:
    if not wrapping.calls_under_way:
        report(Kind.RUNTIME)


def _gpu_selected(_result: None, index: object = None) -> None:
    if isinstance(index, int) and index >= 0 and not _is_pinning_thread():
        report(Kind.SELECT, (index,))


def _on_registration(_module: object, _name: str, parameter: object) -> None:
    if not wrapping.is_compiling():
        _report_use([parameter])


def _module_moved(_result: object, module: object, *_arguments: object) -> None:
    _report_use(_parameters_of(module, set()))


def _module_unpickled(_result: None, module: object, *_arguments: object) -> None:
    """`torch.load` of a whole model registers no parameter. Each of its submodules is unpickled by itself."""
    _report_use(vars(module).get("_parameters", {}).values())


def _module_loaded(module: object, *_arguments: object) -> None:
    """`torch.jit.load` starts CUDA from C++, so `torch.cuda` may not know of that yet."""
    _report_gpus_of(_parameters_of(module, set()))


def _data_parallel_made(_result: None, module: Any, *_arguments: object) -> None:
    if module.device_ids and sys.modules["torch"].cuda.is_initialized():
        report(Kind.USE, tuple(module.device_ids))


def _parameters_added(_result: None, optimizer: Any, *_arguments: object) -> None:
    _report_use(optimizer.param_groups[-1]["params"])


def _pool_sized(_result: None, size: object = None) -> None:
    if not _is_pinning_thread():  # That thread sizes only its own pool.
        pools.torch_sizes_given.add(size)


def _parameters_of(module: Any, seen: set[int]) -> Iterator[object]:
    """Like `module.parameters()`, which a subclass may have replaced by code with effects of its own."""
    seen.add(id(module))
    yield from module._parameters.values()
    for child in module._modules.values():
        if child is not None and id(child) not in seen:
            yield from _parameters_of(child, seen)


@guarded
def _report_use(parameters: Iterable[Any]) -> None:
    if sys.modules["torch"].cuda.is_initialized():
        _report_gpus_of(parameters)


def _report_gpus_of(parameters: Iterable[Any]) -> None:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():  # Otherwise reading an attribute would call the program's tensor subclasses.
        tensors = (each for each in parameters if isinstance(each, torch.Tensor) and "fake_mode" not in vars(each))
        gpus = {tensor.get_device() for tensor in tensors if tensor.is_cuda}
    if gpus:
        report(Kind.USE, tuple(sorted(gpus)))


def _is_pinning_thread() -> bool:
    """Whether the calling thread is a data loader's pinning thread, whose choice of a GPU is not evidence.

    That thread selects torch's current GPU, which is GPU 0 if the program has selected none.
    """
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "_pin_memory_loop":
        frame = frame.f_back
    return frame is not None


def _hide_from_dynamo(torch: Any, *functions: Callable[..., object]) -> None:
    """After a graph break, Dynamo compiles each Python function that runs. Tell it to skip ours, and what they call."""
    eval_frame: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    if hasattr(eval_frame, "set_code_exec_strategy"):  # Before torch 2.7, `is_compiling` alone keeps our code out.
        skip = eval_frame._FrameAction.SKIP
        for function in functions:
            eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
