"""Faults that are planted in real rows, and how well `blame` and its rivals find those rows.

python -m benchmarks.blamed.planted DATA OUT    writes the rows, and tunes a model on them
python -m benchmarks.blamed.ranked OUT          ranks the rows in every way
python -m benchmarks.blamed.retrained OUT       tunes again without the flagged rows, and without random ones
"""
