"""The language model as it was published: the text-only control of the methods that are not trained."""

from collections.abc import Sequence

from models.blueprint import Blueprint
from models.learning.feature_bank import FeatureBank
from models.learning.fit_inputs import Epoch, FitInputs
from models.learning.scoring import predict
from models.methods.network_method import NetworkMethod
from models.methods.rankings import Candidates, Rankings, rank_candidates
from models.networks.language import ZeroShotEncoder
from models.networks.network import Network
from models.questions import Question

_WORDS_KEPT = 100
"""Of the tens of thousands in the model's vocabulary."""


class LmZeroShot(NetworkMethod):
    """Ranks the training answers or, where there are none, all the words that the model has one token for."""

    learns = False
    can_start_from_model = False

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint, Network(blueprint).eval())
        if not blueprint.answers:
            self.network.blueprint = blueprint.model_copy(update={"answers": tuple(self.encoder.open_words())})
            self.encoder.use_answers(self.network.blueprint.answers)

    @property
    def encoder(self) -> ZeroShotEncoder:
        assert isinstance(self.network.encoder, ZeroShotEncoder)
        return self.network.encoder

    def fit(self, inputs: FitInputs) -> list[Epoch]:
        return []

    def answer(self, questions: Sequence[Question], bank: FeatureBank) -> Rankings:
        rankings = self._rank(questions, bank)
        return rankings if self.blueprint.answers else Rankings.from_probabilities(rankings.top(_WORDS_KEPT))

    def rescore(self, questions: Sequence[Question], bank: FeatureBank, candidates: Candidates) -> Rankings:
        own = self.network.blueprint

        def rank(rows: list[int], strings: tuple[str, ...]) -> Rankings:
            self.network.blueprint = own.model_copy(update={"answers": strings})
            with self.encoder.answering_with(strings):
                return self._rank([questions[row] for row in rows], bank)

        try:
            return rank_candidates(candidates, rank)
        finally:
            self.network.blueprint = own

    def _rank(self, questions: Sequence[Question], bank: FeatureBank) -> Rankings:
        scores = predict(self.network.to(bank.device), questions, bank, self.advance)
        return Rankings.over_one_list(self.network.blueprint.answers, *scores)
