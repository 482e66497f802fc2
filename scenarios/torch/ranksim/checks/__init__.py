"""The everyday mistakes. Each check reads the record that `activity` has made of a run."""
