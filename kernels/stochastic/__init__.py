"""What the fused stochastic layers share: the autograd function, the launchers and the reference backend's noise."""
