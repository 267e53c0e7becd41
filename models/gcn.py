"""A graph convolutional network (Kipf and Welling, ICLR 2017) that scores the links between nodes."""

from torch import Tensor, nn


class GraphConvolution(nn.Module):
    """A node's own features have a path of their own, or a uniform graph would make all nodes alike."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own = nn.Linear(inputs, outputs, bias=False)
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
        # At unit length, a training step moves the hidden layer little however many features there are.
        hidden = self.first(nn.functional.normalize(features), graph).tanh()
        embeddings = nn.functional.normalize(self.second(hidden, graph))
        # A node without features has no direction, yet is still itself.
        return (embeddings @ embeddings.T).fill_diagonal_(1)
