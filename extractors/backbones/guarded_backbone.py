"""A backbone in the fastest form that gives its own features on this machine."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor, nn

from extractors.backbones.base import Backbone, Features
from extractors.backbones.batch_norms import fold_batch_norms, has_batch_norms
from extractors.backbones.winograd import use_winograd, winograd_pays
from extractors.errors import ExtractorError
from vfib_common.bfloat16 import bfloat16_pays
from vfib_common.cpu_kernels import CpuKernels
from vfib_common.guard import MPS, FastPath, current_guard, tensor_error
from vfib_common.int8 import Int8Linear

HALF_EXTRACTION = FastPath("fused float16 extraction", "float32", 0.05)
BFLOAT16_EXTRACTION = FastPath("bfloat16 extraction", "float32", 0.15)
"""The grids of the pretrained ResNet-18 and SigLIP differ by up to 0.07, and their vectors by 0.02."""
WINOGRAD = FastPath("Winograd's convolutions", "direct ones", 2e-3)
FOLDED_BATCH_NORMS = FastPath("folded batch norms", "the backbone as it is", 2e-3)
_BATCH_PIXELS = {"cpu": 2 * 448**2, "mps": 8 * 448**2, "cuda": 64 * 448**2}
_MAX_BATCH = 256


class GuardedBackbone:
    """Gives features in float16. Several threads may call it, each on a CUDA stream of its own."""

    def __init__(self, backbone: Backbone, device_name: str = "cpu", *, half: bool | None = None) -> None:
        device = torch.device("cuda:0" if device_name == "cuda" else device_name)
        self.device, self.guard = device, current_guard()
        pixels = _BATCH_PIXELS[device.type]
        if _is_int8(backbone):
            pixels //= 2  # its time goes into passes over memory, not into products
        self.batch_size = max(1, min(_MAX_BATCH, pixels // backbone.pixels_per_picture))
        self._largest_batch, self.reads_time = self.batch_size, backbone.reads_time
        self._plain = copy.deepcopy(backbone).to(device) if device.type == "cuda" else backbone
        self._paths = _fast_paths(backbone, device, half=device.type == "cuda" if half is None else half)
        self._fast: dict[FastPath, Backbone] = {}
        # cuDNN keeps what it has tuned for each thread apart, and mps allows only one thread.
        self._gpu_thread = None if device.type == "cpu" else ThreadPoolExecutor(1, "gpu", use_own_stream, (device,))
        if device.type == "cuda":
            torch.cuda.synchronize(device)  # other streams do not wait for the copy of the weights

    def __call__(self, *inputs: Tensor) -> Features:
        """`inputs` are the pixels and, for a backbone that `reads_time`, the seconds between frames."""

        def plain() -> Features:
            features = self._compute(lambda: self._in_chunks(self._plain, inputs), on_gpu=self.device.type == "cuda")
            if not _finite(features):
                raise ExtractorError(
                    "the backbone's features do not fit float16, so none were stored; check its weights and input scale"
                )
            return features

        def fast(path: FastPath) -> Features:
            features = self._compute(lambda: self._run_fast(path, inputs), on_gpu=self.device.type != "cpu")
            is_on_trial = path not in self.guard.verdicts
            return features if is_on_trial or _finite(features) else plain()

        for path in self._paths:
            if not self.guard.has_refused(path):
                features = self.guard.run(path, partial(fast, path), plain, features_error)
                if not self.guard.has_refused(path) or path == self._paths[-1]:
                    return features
        return plain()

    def _compute(self, work: Callable[[], Features], *, on_gpu: bool) -> Features:
        """On a GPU its one thread only queues the kernels, and is free for the next batch while the caller waits."""
        if not (on_gpu and self._gpu_thread):
            return work()

        @torch.inference_mode()
        def queue() -> tuple[Features, torch.cuda.Event | None]:
            features = work()
            if self.device.type == "cuda":
                return features, torch.cuda.current_stream().record_event(torch.cuda.Event(blocking=True))
            return Features(features.vector.cpu(), None if features.grid is None else features.grid.cpu()), None

        if self.device.type == "cuda":
            torch.cuda.current_stream().synchronize()  # the pixels are ready
        features, done = self._gpu_thread.submit(queue).result()
        if done:
            done.synchronize()
        return features

    def _run_fast(self, path: FastPath, inputs: Sequence[Tensor]) -> Features:
        inputs = [each.to(self.device) for each in inputs]
        if (fast := self._fast.get(path)) is None:
            fast = _fast_form(copy.deepcopy(self._plain).to(self.device), path, inputs[0][:1])
            self._fast = {path: fast}  # one that was refused is dropped
        if self.device.type != "cuda":
            return self._in_chunks(fast, inputs)
        before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:  # cuDNN tunes itself anew for each shape, so there is only one
            return self._in_chunks(fast, inputs, padded=True)
        finally:
            torch.backends.cudnn.benchmark = before

    def _in_chunks(self, backbone: Backbone, inputs: Sequence[Tensor], *, padded: bool = False) -> Features:
        """After running out of memory, goes on in halves."""
        while True:
            size = self._largest_batch
            try:
                parts = zip(*(each.split(size) for each in inputs), strict=True)
                chunks = [_run(backbone, part, size if padded else len(part[0])) for part in parts]
            except torch.OutOfMemoryError:
                if size == 1:
                    raise ExtractorError(f"{self.device} has too little free memory for even one picture") from None
                self._largest_batch = min(self._largest_batch, size // 2)
            else:
                vector, grid = (
                    None if column[0] is None else torch.cat(column) for column in zip(*chunks, strict=True)
                )
                assert vector is not None
                return Features(vector, grid)


def _is_int8(backbone: Backbone) -> bool:
    return any(isinstance(module, Int8Linear) for module in backbone.modules())


def _fast_paths(backbone: Backbone, device: torch.device, *, half: bool) -> list[FastPath]:
    """Those that this backbone has on this device, the fastest first."""
    if half or device.type == "mps":
        return [HALF_EXTRACTION if half else MPS]
    on_cpu = device.type == "cpu"
    offered = {
        BFLOAT16_EXTRACTION: on_cpu and bfloat16_pays(backbone, device) and not _is_int8(backbone),
        WINOGRAD: on_cpu and winograd_pays(backbone),
        FOLDED_BATCH_NORMS: has_batch_norms(backbone),
    }
    return [path for path, is_offered in offered.items() if is_offered]


def _fast_form(backbone: Backbone, path: FastPath, pixels: Tensor) -> Backbone:
    """Changes the backbone. Every path folds the batch norms."""
    if has_batch_norms(backbone):
        fold_batch_norms(backbone, pixels)
    if path == WINOGRAD:
        use_winograd(backbone)
    if path == BFLOAT16_EXTRACTION:
        return _InBfloat16(backbone)
    return backbone.half() if path == HALF_EXTRACTION else backbone


class _InBfloat16(Backbone):
    """Only the products are. With the input's scaling and the norms in bfloat16 too, the error would double."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        for layer in (each for each in backbone.modules() if type(each) in (nn.Linear, nn.Conv2d, nn.Conv3d)):
            layer.bfloat16()  # or autocast would do it for every batch

    def forward(self, pixels: Tensor) -> Features:
        with torch.autocast("cpu", torch.bfloat16), CpuKernels():
            return self.backbone(pixels)


def use_own_stream(device: torch.device) -> None:
    """For a new thread. With a stream of its own, it is never handed memory that another still uses."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.cuda.set_stream(torch.cuda.Stream(device))


def _run(backbone: Backbone, inputs: Sequence[Tensor], size: int) -> list[Tensor | None]:
    count = len(inputs[0])
    if count < size:
        inputs = [torch.cat([each, each[-1:].expand(size - count, *each.shape[1:])]) for each in inputs]
    return [None if values is None else values[:count].half() for values in backbone(*inputs)]


def _finite(features: Features) -> bool:
    return all(values is None or bool(values.isfinite().all()) for values in features)


def features_error(found: Features, expected: Features) -> float:
    of_grid = 0 if found.grid is None or expected.grid is None else tensor_error(found.grid, expected.grid)
    return max(tensor_error(found.vector, expected.vector), of_grid)
