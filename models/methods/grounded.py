"""The variant `grounded`: it starts out as `grounded-zero-shot`, and is then trained on the data set."""

from models.blueprint import Blueprint
from models.learning.fit_inputs import Epoch, FitInputs
from models.methods.network_method import NetworkMethod
from models.networks.grounding import GroundedNetwork
from models.pretrained.word_embeddings import WordEmbeddings


class Grounded(NetworkMethod):
    views = ("frames",)
    uses_language_model = True
    uses_image_text_model = True

    network: GroundedNetwork

    @classmethod
    def check(cls, blueprint: Blueprint) -> None:
        WordEmbeddings(blueprint).check()

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint, GroundedNetwork(blueprint).eval())

    def fit(self, inputs: FitInputs) -> list[Epoch]:
        """The answers' embeddings are stored with the weights, so only this needs the text tower."""
        vectors_VD = WordEmbeddings(self.blueprint).evidence_vectors(self.blueprint.answers, inputs.bank.device)
        self.network.answers_VD.copy_(self.blueprint.model.evidence_weight * vectors_VD)
        if inputs.start:  # they were just made, with this run's weight
            inputs.start.pop("answers_VD")
        return super().fit(inputs)
