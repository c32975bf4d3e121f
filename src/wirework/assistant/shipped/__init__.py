"""The model as it ships: behind an OpenAI-compatible server, or as a GGUF file, for which one is started."""
