"""Stands in for PyNvVideoCodec: the calls that vfib makes, with NV12 surfaces from FFmpeg's software decoders.

A clip named refuse, crash or hang makes it do that.
"""

import itertools
import os
import time
from pathlib import Path

import av
import numpy as np


class SimpleDecoder:
    def __init__(self, path, gpu_id, max_width, max_height):
        self._open(path, "create")

    def reconfigure_decoder(self, path):
        self._open(path, "reconfigure")

    def _open(self, path, call):
        with Path(__file__).with_name("calls.txt").open("a") as log:
            print(call, file=log)
        self._name, self._frames = Path(path).stem, av.open(path).decode(video=0)

    def get_batch_frames(self, count):
        if self._name == "refuse":
            raise Exception("unsupported stream")
        if self._name == "crash":
            os._exit(139)
        if self._name == "hang":
            time.sleep(600)
        return [_nv12(frame) for frame in itertools.islice(self._frames, count)]


def _nv12(frame):
    luma, blue, red = (
        np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes
    )
    return np.concatenate([luma, np.stack([blue, red], axis=2).reshape(len(blue), -1)])
