"""Stand-ins for other runtimes' Python classes, so that moving over is one changed import."""
