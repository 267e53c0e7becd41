"""FedAvg (McMahan et al., AISTATS 2017), which is the base trainer and aggregator as they stand."""

from fedmed.strategies.registry import Method
from fedmed.strategies.settings import MethodSettings


class FedAvgSettings(MethodSettings):
    title = "FedAvg"
    summary = "The server averaged the centres' weights in proportion to their training slices."
    # The supplement prints a server momentum of 1, which would never decay.
    paper = {"server_momentum": 0.0}


METHOD = Method(FedAvgSettings)
