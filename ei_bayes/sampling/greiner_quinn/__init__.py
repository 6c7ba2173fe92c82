"""The exact sampler of the Greiner-Quinn model. :mod:`.chain` shows how its moves fit together."""

from ei_bayes.sampling.greiner_quinn.chain import GreinerQuinnChain

__all__ = ["GreinerQuinnChain"]
