"""Learning from judged queries and clicks."""
