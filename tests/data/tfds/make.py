"""Prepares the tiny data sets beside this file. Running it needs TensorFlow; reading them does not.

Image `i` is filled with `10 * i` plus its pixels' positions, and its label is `i % 3`.
"""

from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds


class TinyShapes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(4, 3, 1)),
            "label": tfds.features.ClassLabel(names=["square", "circle", "star"]),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager):
        return {
            "train": self._generate_examples(range(12)),
            "test": self._generate_examples(range(12, 18)),
        }

    def _generate_examples(self, numbers):
        for i in numbers:
            image = 10 * i + np.arange(12, dtype=np.uint8).reshape(4, 3, 1)
            yield i, {"image": image, "label": i % 3}


class TinyRecords(TinyShapes):
    """The same as TFRecord, which is the default format."""


class TinyWithheld(TinyShapes):
    """Its test labels are withheld, and it has a validation split."""

    def _split_generators(self, dl_manager):
        hidden = ((i, {**row, "label": -1}) for i, row in self._generate_examples(range(3)))
        return {
            "train": self._generate_examples(range(12)),
            "validation": self._generate_examples(range(18, 21)),
            "test": hidden,
        }


if __name__ == "__main__":
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    formats = {TinyShapes: "array_record", TinyWithheld: "array_record", TinyRecords: "tfrecord"}
    for builder, file_format in formats.items():
        builder(data_dir=Path(__file__).parent, file_format=file_format).download_and_prepare(
            download_config=config
        )
