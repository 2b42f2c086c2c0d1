"""A module for each vector store. ``adapters/README.md`` explains how to add one."""
