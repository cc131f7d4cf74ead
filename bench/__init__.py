"""Times Falconet beside its peers. docs/guides/benchmarks.md has the method and the options."""
