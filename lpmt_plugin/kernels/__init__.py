"""The compiler's set-up, and the arrays and vector helpers that compiled code uses."""
