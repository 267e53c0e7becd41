"""From a trained network to the signature, the fusion model and the model bundle."""
