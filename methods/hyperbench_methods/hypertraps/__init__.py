"""HyperTraPS: the posterior of the L² model, sampled by emcee."""
