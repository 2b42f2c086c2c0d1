"""Opens a store by its address, and adapts stores that implement the first protocol."""
