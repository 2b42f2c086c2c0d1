"""Step 3: the signals. Each is one kind of evidence for a row."""
