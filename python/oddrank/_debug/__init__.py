"""DebugMode: its log, its hooks, its hashes and its files."""
