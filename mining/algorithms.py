"""The registry of batch algorithms. An entry gets a `mine` command, a job type and the contract tests."""

from ..state.common.errors import UsageError, format_choices
from .batch import Algorithm
from .classification.batch.gnetmine import GNetMine
from .classification.batch.rankclass import RankClass
from .clustering.netclus import NetClus
from .clustering.pathselclus import PathSelClus
from .clustering.rankclus import RankClus
from .embedding.biane.biane import BiANE
from .embedding.metapath2vec import Metapath2Vec
from .features.subgraphs import Subgraphs
from .prediction.pathpredict import PathPredict
from .prediction.when import PathPredictWhen
from .ranking.rank import Rank
from .recommendation.cluscite import ClusCite
from .recommendation.heterec import HeteRec

_ALGORITHM_CLASSES: tuple[type[Algorithm], ...] = (
    BiANE,
    ClusCite,
    GNetMine,
    HeteRec,
    Metapath2Vec,
    NetClus,
    PathPredict,
    PathPredictWhen,
    PathSelClus,
    Rank,
    RankClass,
    RankClus,
    Subgraphs,
)
ALGORITHMS = {algorithm.name: algorithm for algorithm in _ALGORITHM_CLASSES}


def get_algorithm(name: str) -> type[Algorithm]:
    """Return the algorithm called `name`, ignoring case. Raises `UsageError` if there is none."""
    if name.lower() not in ALGORITHMS:
        raise UsageError(f"there is no algorithm {name!r}; {format_choices(name, ALGORITHMS)}")
    return ALGORITHMS[name.lower()]
