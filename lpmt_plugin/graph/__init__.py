"""Index-time LPMT (Luo, Wu, Yao, Yu and Xu 2025): the whitening, the diffusion, the states and the links."""
