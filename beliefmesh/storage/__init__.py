"""The run folder, and other files that must survive a crash."""
