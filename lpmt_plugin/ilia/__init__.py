"""ILIA (Mao, Rui and Zhang): a metric learned from multi-label rows. Equation numbers are the paper's."""
