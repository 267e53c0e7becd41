"""A graph convolutional network (Kipf and Welling, ICLR 2017) that scores the links between nodes."""

from torch import Tensor, nn


class GraphConvolution(nn.Module):
    """A node's own features have a path of their own, or a uniform graph would make all nodes alike."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own = nn.Linear(inputs, outputs)
        self.neighbours = nn.Linear(inputs, outputs, bias=False)

    def forward(self, features: Tensor, graph: Tensor) -> Tensor:
        return self.own(features) + self.neighbours(graph @ features)


class LinkNetwork(nn.Module):
    """From (N, F) features and an (N, N) graph whose rows sum to 1, the cosines of the nodes' embeddings."""

    def __init__(self, features: int, width: int = 32) -> None:
        super().__init__()
        self.first = GraphConvolution(features, width)
        self.second = GraphConvolution(width, width)

    def forward(self, features: Tensor, graph: Tensor) -> Tensor:
        embeddings = nn.functional.normalize(self.second(self.first(features, graph).tanh(), graph))
        return embeddings @ embeddings.T
