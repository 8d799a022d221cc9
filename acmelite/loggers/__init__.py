"""The interface through which a run's figures reach a service, and the services behind it."""

from acmelite.loggers.base import Logger
from acmelite.loggers.ml_flow import MLflow
from acmelite.loggers.tensor_board import TensorBoard
from acmelite.loggers.weights_and_biases import WeightsAndBiases

__all__ = ["Logger", "MLflow", "TensorBoard", "WeightsAndBiases"]
