"""Live runs: absorb what has arrived, settle, publish, and again. docs/live.md explains them.

Bytes come from a `source`, `reading` turns them into readings, and a `follower` keeps their tally.
"""
