"""The only classes that a fitted table may hold. Each is stored as its name and its attributes.

So those are part of the format, and the module is not. tests/test_stored_format.py says what to do
when they change.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module

FORMAT = 1

STORABLE = {
    "context.neighbourhoods": ["Router"],
    "data.arrays": ["Standardiser"],
    "data.calibration": ["Calibration"],
    "data.frame": ["Column", "Kind"],
    "data.inputs": ["Inputs", "TrainingSet"],
    "data.splits": ["Splitter"],
    "data.target": ["Target", "TargetScaler"],
    "data.trends": ["Ranges"],
    "features.clocks": ["Clock"],
    "features.encoders": [
        "Category",
        "Entries",
        "Flag",
        "Instant",
        "Number",
        "OutlierClipper",
        "Tags",
    ],
    "features.entities": ["KnownEntities", "_Codes"],
    "features.plan": ["ColumnPlan"],
    "features.readers": ["CategoryReader", "InstantReader", "NumberReader"],
    "features.target_encoding": ["TargetStatistics"],
    "features.text.embedding": ["Embedder"],
    "features.text.sparse_linear": ["SparseLinear"],
    "features.text.words": ["WordTfIdf"],
    "features.text_encoding": ["NGrams", "Sentences"],
    "features.text.tfidf": ["TfIdf"],
    "fitted.contexts": ["Contexts"],
    "fitted.explanation": ["Explainer"],
    "fitted.intervals": ["Uncertainty", "_BeyondRange", "_ExpectedError"],
    "fitted.model": ["FittedModel"],
    "fitted.routing": ["Routing"],
    "fitted.sets": ["Sets"],
    "fitted.storage.boosters": ["CatBoostTrees", "LightGBMTrees", "XGBoostTrees"],
    "fitted.storage.stand_ins": ["Forest", "LinearModel"],
    "models.auto.blend": ["Blend"],
    "models.auto.boosting": ["BoosterAverage"],
    "models.auto.gaussian_process": ["GaussianProcess", "_ClassLink", "_NumberLink"],
    "models.auto.interactions": ["Interactions"],
    "models.auto.logistic": ["DenseSingles"],
    "models.auto.naive_bayes": ["NaiveBayes", "_Histogram"],
    "models.base": ["Average", "CandidateScore"],
    "models.classical.trees": ["CatBoostInputs"],
    "models.distillation.basis": ["Basis"],
    "models.distillation.student": ["Student"],
    "models.estimator": ["EstimatorPredictor"],
    "models.extrapolation": ["Guarded", "_Trends"],
    "models.many_classes": ["CoarseToFine"],
    "models.matrices": ["Dense", "Native"],
    "models.neural.config": ["Sizes"],
    "models.neural.predictor": ["NeuralPredictor", "PredictorWithRows"],
    "models.neural.preprocessing": ["Preprocessing"],
    "models.subset": ["SubsetPredictor"],
    "models.tabfm.backend": ["MemberInputs"],
    "models.tabfm.derived": ["DerivedFeatures"],
    "models.tabfm.encoded_members": ["EncodedMembers"],
    "models.tabfm.ensemble": ["Ensemble"],
    "models.tabfm.members": ["Member"],
    "models.tabfm.pooling": ["MeanPooling", "WeightedPooling"],
    "models.tabfm.scaling": ["Scaler"],
    "models.tabfm.wide": ["WideSummary"],
}
# Whole rows of the context can be read back from these.
HOLD_ROWS = {"GaussianProcess", "MemberInputs", "PredictorWithRows", "TrainingSet"}

MODULE_OF = {name: f"tabfm_sql.{module}" for module, names in STORABLE.items() for name in names}


def is_storable(kind: type) -> bool:
    return MODULE_OF.get(kind.__name__) == kind.__module__


@cache
def class_named(name: str) -> type:
    """Its module is imported only now, so a table loads no more code than it uses."""
    return getattr(import_module(MODULE_OF[name]), name)
