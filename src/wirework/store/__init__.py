"""Files on disk: atomic writes, arrays with a header, and what a run folder records about itself."""
