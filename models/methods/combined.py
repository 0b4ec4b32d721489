"""A combination as a method: it answers by asking its members."""

from collections.abc import Mapping, Sequence
from typing import Any

from models.learning.feature_bank import FeatureBank
from models.learning.fit_inputs import Advance
from models.methods.base import Method, ask_method
from models.methods.combination import Member, Tree, tree_in
from models.methods.combining import rankings_of
from models.methods.rankings import Candidates, Rankings
from models.questions import Question


class Combined(Method):
    def __init__(self, methods: Sequence[Method], tree: Tree) -> None:
        """`methods` are the members of the `tree`, by their numbers."""
        super().__init__(methods[0].blueprint)
        self.methods, self.tree = list(methods), tree
        self.calibrated = all(method.calibrated for method in methods)

    @classmethod
    def from_metadata(cls, methods: Sequence[Method], metadata: Mapping[str, Any]) -> "Combined":
        """As a model file describes it."""
        return cls(methods, tree_in(metadata, [method.blueprint.model.variant for method in methods]))

    def answer(self, questions: Sequence[Question], bank: FeatureBank) -> Rankings:
        return self._ask(questions, bank)

    def answer_with_progress(self, questions: Sequence[Question], bank: FeatureBank, advance: Advance) -> Rankings:
        rankings = self._ask(questions, bank, advance=advance if len(self.methods) == 1 else lambda count: None)
        advance(0 if len(self.methods) == 1 else len(questions))
        return rankings

    def choose(self, questions: Sequence[Question], bank: FeatureBank, choices: Sequence[str]) -> Rankings:
        return self._ask(questions, bank, choices=choices)

    def choose_each(self, questions: Sequence[Question], bank: FeatureBank) -> Rankings:
        return self._ask(questions, bank)

    def rescore(self, questions: Sequence[Question], bank: FeatureBank, candidates: Candidates) -> Rankings:
        return self._ask(questions, bank, candidates)

    def threads(self, cores: int) -> int:
        return max(method.threads(cores) for method in self.methods)

    def _ask(
        self, questions: Sequence[Question], bank: FeatureBank, candidates: Candidates | None = None, **options: Any
    ) -> Rankings:
        def ask(member: Member, own: Candidates | None) -> Rankings:
            return ask_method(self.methods[member.number], questions, bank, candidates=own, **options)

        return rankings_of(self.tree, ask, candidates)
