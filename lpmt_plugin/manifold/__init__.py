"""The stages of LPMT (Luo, Wu, Yao, Yu and Xu 2025), a module each. Arrays in, arrays out."""
