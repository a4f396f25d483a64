"""`--follow`: absorb what has arrived, settle, publish, and again. docs/live.md explains it."""
