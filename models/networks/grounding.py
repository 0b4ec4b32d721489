"""The language model with adapters, on top of an image-text model's evidence for each answer."""

import torch
from torch import Tensor
from torch.nn import functional

from models.blueprint import Blueprint
from models.learning.devices import mixed_precision
from models.networks.components import Text, Views
from models.networks.language import VideoEncoder, zero_linear
from models.networks.network import Network, Scores


class FrameEncoder(VideoEncoder):
    """As in `lm`, but what goes onto the first token and into the state at the blank is the mean key frame."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint, views=("frames",), seen_size=blueprint.widths["frames"])


class GroundedNetwork(Network):
    """score = the encoder's score + trust * evidence. Untrained, the trust is 1, as in `grounded-zero-shot`.

    It is learnt from the state at the blank, since a picture says more about "a _____ runs" than about "a _____ day".
    """

    encoder: FrameEncoder
    answers_VD: Tensor
    """Each answer's embedding, so scaled that its product with a frame of length 1 is the evidence."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.register_buffer("answers_VD", torch.zeros(len(blueprint.answers), blueprint.widths["frames"]))
        self.trust = zero_linear(self.size, 1, bias=True)
        self.fuse_steps = zero_linear(self.size, self.size) if self.visual else None

    def forward(self, text: Text, video: Views) -> Scores:
        frames, standardised = video["frames"], self.standardise["frames"](video["frames"])
        sentence_BD = self.encoder(text, {"frames": standardised})
        # The answers' evidence shares a large offset, beside which bfloat16 would round their differences away.
        with mixed_precision(sentence_BD.device, enabled=False):
            evidence_BTV = functional.normalize(frames.values_BTD.float(), dim=2) @ self.answers_VD.T
        trust_B1 = 1 + self.trust(sentence_BD * self.size**-0.5)
        in_time = {view: scale(video[view]) for view, scale in self.standardise.items() if view != "frames"}
        seen, attention = self.look(sentence_BD, in_time)
        if self.fuse_steps:
            sentence_BD = sentence_BD + self.fuse_steps(torch.stack(seen).sum(0) * self.size**-0.5)
        scores_BV = self.encoder.score(sentence_BD, [standardised.mean_BD()], text)
        scores_BV = scores_BV + trust_B1 * frames._replace(values_BTD=evidence_BTV).mean_BD()
        for_best_BT = evidence_BTV.take_along_dim(scores_BV.argmax(1)[:, None, None], 2)[..., 0]
        weights_BT = for_best_BT.masked_fill(~frames.real_BT(), -torch.inf).softmax(1).nan_to_num()
        return Scores(scores_BV, attention | {"frames": weights_BT})
