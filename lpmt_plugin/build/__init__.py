"""The job that reads a store and publishes an index, and the delta that follows the store's writes."""
