"""Chooses which products run in 8 bits, and keeps the graph only if it costs next to nothing."""

from dataclasses import dataclass

import numpy as np
import onnx

from crossrank_service.encoder.jit import Floats
from crossrank_service.encoder.vocabulary import FIRST_ROW, MISSING_ROW, UNKNOWN_ROW, Codes
from crossrank_service.quality import measure
from crossrank_service.runtime import TunedGraph, open_session

from ..log.spool import Rows
from ..trained import Trained
from .quantise import quantise
from .trace import Node
from .tuned import Site, TunedBuilder

LIMITS = {
    "auc_drop": 0.0002,
    "logloss_rise": 0.001,
    "mean_shift": 0.005,
    "logit_p99": 0.05,
    "logit_worst": 0.25,
}


def int8_graph(logit: Node, model: Trained, valid: Rows):
    return None, {"kept": False, "reason": "todo"}
