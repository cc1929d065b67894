"""Judges each cell by a model of its column that has not seen its row."""

from __future__ import annotations

import numpy as np

from tabfm_sql.cleaning.sample import Rows, Sample
from tabfm_sql.cleaning.variables import Categorical
from tabfm_sql.data.arrays import Floats, Ints, rank_within
