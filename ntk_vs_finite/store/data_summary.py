"""The description of a run's data that its `config.json` holds."""

import dataclasses

import numpy as np

from ntk_vs_finite.data.dataset import Corpus, Dataset, Split
from ntk_vs_finite.data.tokens import ids


@dataclasses.dataclass(frozen=True)
class DataSummary:
    """What the report needs to know of the data, without the arrays.

    `train_size` and `test_size` count points, and `target_rms` is the root mean square of the
    training targets. `vocabulary_size` counts the token ids, and is 0 for any other inputs. The
    two `corpus_` attributes are those of `Corpus`, and the others are those of `Dataset`.
    """

    name: str
    targets: list[str]
    classes: list[str]
    train_size: int
    test_size: int
    target_rms: float
    target_variance: float | None
    noise_variance: float | None
    target_mean: list[float]
    target_deviation: list[float]
    notes: list[str]
    vocabulary_size: int = 0
    context: int = 0
    corpus_size: int = 0
    corpus_digest: str = ""

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """What each token id stands for. In next-token prediction the tokens are the classes."""
        return (
            tuple(self.classes) if self.context else ids.numbered_vocabulary(self.vocabulary_size)
        )

    @property
    def corpus(self) -> Corpus | None:
        """The size and the hash of a long training text, whose tokens the folder does not hold."""
        return Corpus(self.corpus_size, self.corpus_digest) if self.corpus_size else None

    @property
    def test_predictions(self) -> int:
        """The number of predictions that a network makes on the test set."""
        return self.test_size * (self.context or 1)

    def to_dataset(self, train: Split, test: Split) -> Dataset:
        """Returns the data that this summarises, given its arrays."""
        return Dataset(
            train,
            test,
            self.name,
            tuple(self.targets),
            tuple(self.classes),
            vocabulary=self.vocabulary,
            corpus=self.corpus,
            target_variance=self.target_variance,
            noise_variance=self.noise_variance,
            target_mean=tuple(self.target_mean),
            target_deviation=tuple(self.target_deviation),
            notes=tuple(self.notes),
        )

    @classmethod
    def from_dataset(cls, data: Dataset) -> "DataSummary":
        """Summarises the data as the networks see it."""
        return cls(
            data.name,
            list(data.targets),
            list(data.classes),
            len(data.train),
            len(data.test),
            float(np.sqrt(np.mean(np.square(data.by_prediction().train.y)))),
            data.target_variance,
            data.noise_variance,
            list(data.target_mean),
            list(data.target_deviation),
            list(data.notes),
            len(data.vocabulary),
            data.context,
            *((data.corpus.size, data.corpus.digest) if data.corpus else ()),
        )
