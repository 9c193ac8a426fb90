"""LSTM cells."""

from opgraph.ascend.kernels.table import always_ai_core

always_ai_core("ThnnFusedLstmCell ThnnFusedLstmCellGrad")
