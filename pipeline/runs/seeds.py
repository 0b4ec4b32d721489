"""Which seeds a variant, or the members of an ensemble, are trained with."""

from collections import Counter
from collections.abc import Sequence

from models import TrainConfig
from models.methods.variants import find_variant


def seeds_for(members: Sequence[str], config: TrainConfig) -> list[list[int]]:
    """For each evaluation, a seed for each member.

    Each repeat of a variant takes the next seed, and no two evaluations share a training. So seeds 0,1,2 give three
    evaluations of `full` or of `full,lm`, and one of `full,full,full`, all from the same trainings.
    """
    seeds, needed = list(config.seeds or [config.seed]), max(Counter(members).values())
    seeds += range(max(seeds) + 1, max(seeds) + 1 + needed - len(seeds))
    groups = [seeds[first : first + needed] for first in range(0, len(seeds) - needed + 1, needed)]
    chosen = [
        tuple(
            seeds[0] if find_variant(name).is_zero_shot else group[members[:at].count(name)]
            for at, name in enumerate(members)
        )
        for group in groups
    ]
    return list(map(list, dict.fromkeys(chosen)))  # a zero-shot method is the same with any seed
