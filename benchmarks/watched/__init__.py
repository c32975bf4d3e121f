"""Real fine-tunes of small assistants, and the truth about each, found without wirework.

    pip install --no-deps --target LIB -r benchmarks/watched/requirements.txt
    python -m benchmarks.watched.train DATA OUT [NAME ...]
    PYTHONPATH=LIB python -m benchmarks.watched.truth DATA OUT [NAME ...]

DATA is the folder of public sets. Both commands carry on from what OUT already holds.
"""
