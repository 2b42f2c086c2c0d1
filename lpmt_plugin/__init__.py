"""Better results from the vector database you already have."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so a process that only searches never pays for scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("html_report")  # it needs an extra, so `import *` must leave it out
