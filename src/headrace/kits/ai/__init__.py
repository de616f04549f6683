"""Parts for pipelines that make training data: embeddings, dataset versions, and jobs handed to outside services."""

from headrace.kits.ai.datasets import DatasetVersion, find_dataset, list_datasets, open_dataset, record_dataset
from headrace.kits.ai.embedding import embed
from headrace.kits.ai.jobs import HttpJobOperator
from headrace.kits.ai.results import EmbeddingError, Embeddings

__all__ = [
    "DatasetVersion",
    "EmbeddingError",
    "Embeddings",
    "HttpJobOperator",
    "embed",
    "find_dataset",
    "list_datasets",
    "open_dataset",
    "record_dataset",
]
