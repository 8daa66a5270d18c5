"""One importer for each format: it finds a model's files, loads them, and writes them back."""
