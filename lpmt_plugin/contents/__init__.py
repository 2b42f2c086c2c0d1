"""What an index holds. Nothing here reads or writes a file or a store."""
