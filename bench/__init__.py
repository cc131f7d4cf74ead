"""Times Falconet beside its peers. docs/benchmarks.md has the method and the options."""
